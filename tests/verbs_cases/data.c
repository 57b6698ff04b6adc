/* Every byte arrives, from and to any memory. */
#include "rig.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { PAGE = 4096, WRITABLE = IBV_ACCESS_LOCAL_WRITE | RIGHTS };

static int is_zero(const unsigned char *memory, size_t len) { return !len || (!*memory && !memcmp(memory, memory + 1, len - 1)); }

/* Lengths around a packet, a page and the whole buffer. What lies beyond must stay untouched. */
void every_byte(void) {
    static const uint32_t lengths[] = {1, 2, 63, 64, 65, 1023, 1024, 1025, 4095, 4096, 4097, 10000, SIZE - 8};
    struct pair pair = connected(IBV_QPT_RC);
    for (unsigned seed = 0; seed < sizeof lengths / sizeof *lengths; seed++) {
        uint32_t len = lengths[seed], offset = seed % 8;
        unsigned char *target = far.memory + offset;
        for (int is_send = 0; is_send < 2; is_send++) {
            fill(near.memory, SIZE, seed + is_send);
            memset(far.memory, 0, SIZE);
            if (is_send) post_receive(&far, pair.far, offset, SIZE - offset);
            post(pair.near, near.mr, len, is_send ? plain_send() : rdma(IBV_WR_RDMA_WRITE, target, far.mr->rkey));
            NEXT(near.cq, IBV_WC_SUCCESS);
            if (is_send) EQUAL(NEXT(far.cq, IBV_WC_SUCCESS).byte_len, len);
            CHECK(is_zero(far.memory, offset) && holds(target, len, seed + is_send) && is_zero(target + len, SIZE - offset - len));
        }
        memset(near.memory, 0, SIZE);
        post(pair.near, near.mr, len, rdma(IBV_WR_RDMA_READ, target, far.mr->rkey));
        NEXT(near.cq, IBV_WC_SUCCESS);
        CHECK(holds(near.memory, len, seed + 1) && is_zero(near.memory + len, SIZE - len));
    }
}

/* The peer reads the memory, and then writes it if it may. */
static void use(struct pair pair, unsigned char *memory, size_t len, int access) {
    struct ibv_mr *mr = ibv_reg_mr(near.pd, memory, len, access);
    CHECK(mr);
    for (size_t done = 0, part; done < len; done += part) {
        part = len - done < SIZE ? len - done : SIZE;
        post(pair.far, far.mr, part, rdma(IBV_WR_RDMA_READ, memory + done, mr->rkey));
        NEXT(far.cq, IBV_WC_SUCCESS);
        CHECK(!memcmp(far.memory, memory + done, part));
        if (!(access & IBV_ACCESS_REMOTE_WRITE)) continue;
        fill(far.memory, part, mr->rkey + done / SIZE);
        post(pair.far, far.mr, part, rdma(IBV_WR_RDMA_WRITE, memory + done, mr->rkey));
        NEXT(far.cq, IBV_WC_SUCCESS);
        CHECK(!memcmp(far.memory, memory + done, part));
    }
    EQUAL(ibv_dereg_mr(mr), 0);
}

static unsigned char *mapped(size_t len, int protection, int flags, int file) {
    unsigned char *memory = mmap(NULL, len, protection, flags, file, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

void any_memory(void) {
    static unsigned char data[3 * PAGE] = {1}, zeros[3 * PAGE];
    static const unsigned char constant[2 * PAGE] = {2};
    unsigned char stack[3 * PAGE] = {3};
    struct pair pair = connected(IBV_QPT_RC);
    int file = memfd_create("file", 0), program = open("/proc/self/exe", O_RDONLY), both = PROT_READ | PROT_WRITE;
    EQUAL(ftruncate(file, 3 * PAGE), 0);

    unsigned char *kinds[] = {
        calloc(3, PAGE), stack, data, zeros, mapped(3 * PAGE, both, MAP_SHARED | MAP_ANONYMOUS, -1),
        mapped(3 * PAGE, both, MAP_SHARED, file), mapped(3 * PAGE, both, MAP_PRIVATE, program)};
    for (size_t index = 0; index < sizeof kinds / sizeof *kinds; index++) use(pair, kinds[index] + 1 + index, 2 * PAGE + 7, WRITABLE);
    use(pair, (unsigned char *)constant, sizeof constant, IBV_ACCESS_REMOTE_READ);
    /* It takes large pages of the card's, and starts in the middle of one. */
    use(pair, mapped(6 << 20, both, MAP_PRIVATE | MAP_ANONYMOUS, -1) + 1234567, 4 << 20, WRITABLE);
    /* This overlaps the side's own region, which outlasts it. */
    use(pair, near.memory + 100, 2 * PAGE, WRITABLE);
    post(pair.far, far.mr, SIZE, rdma(IBV_WR_RDMA_READ, near.memory, near.mr->rkey));
    NEXT(far.cq, IBV_WC_SUCCESS);
    CHECK(!memcmp(far.memory, near.memory, SIZE));

    unsigned char *holed = mapped(3 * PAGE, both, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    EQUAL(mprotect(holed + PAGE, PAGE, PROT_NONE), 0);
    CHECK(!ibv_reg_mr(near.pd, holed, 3 * PAGE, 0) && errno == EFAULT);
    CHECK(!ibv_reg_mr(near.pd, (void *)constant, sizeof constant, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
    CHECK(!ibv_reg_mr(near.pd, (void *)PAGE, PAGE, 0) && errno == EFAULT);
}

/* The card stays with the parent's pages, whoever writes them first, and the child keeps its own. */
void forking(void) {
    struct pair pair = connected(IBV_QPT_RC);
    int turn[2], status = -1;
    EQUAL(pipe(turn), 0);
    fill(near.memory, SIZE, 1);
    if (fork() == 0) {
        EQUAL(read(turn[0], &status, 1), 1);
        CHECK(holds(near.memory, SIZE, 1));
        open_sides();
        _exit(0);
    }
    near.memory[0] = 0;
    fill(far.memory, SIZE, 2);
    post(pair.far, far.mr, SIZE, rdma(IBV_WR_RDMA_WRITE, near.memory, near.mr->rkey));
    NEXT(far.cq, IBV_WC_SUCCESS);
    CHECK(holds(near.memory, SIZE, 2));
    EQUAL(write(turn[1], "", 1), 1);
    CHECK(wait(&status) > 0 && status == 0);
    EQUAL(system("true"), 0);
    EQUAL(ibv_destroy_qp(pair.near), 0);
}

static volatile int messages;

/* Any system call ends this thread. */
static void *send_without_the_kernel(void *pair) {
    struct sock_filter kill_thread = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_THREAD);
    EQUAL(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    EQUAL(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &kill_thread}), 0);
    for (struct ibv_wc wc; messages < 20; messages++) {
        post_receive(&far, ((struct pair *)pair)->far, 0, SIZE);
        post(((struct pair *)pair)->near, near.mr, SIZE, plain_send());
        while (!ibv_poll_cq(near.cq, 1, &wc)) {}
        while (!ibv_poll_cq(far.cq, 1, &wc)) {}
    }
    return (void *)syscall(SYS_exit, 0);
}

/* The number is that of the service's process, which is stopped meanwhile. */
void no_system_calls(void) {
    struct pair pair = connected(IBV_QPT_RC);
    pthread_t thread;
    fill(near.memory, SIZE, 3);
    alarm(DEADLINE_SECONDS);
    if (number) EQUAL(kill(number, SIGSTOP), 0);
    CHECK(!pthread_create(&thread, NULL, send_without_the_kernel, &pair) && !pthread_join(thread, NULL));
    if (number) EQUAL(kill(number, SIGCONT), 0);
    CHECK(messages == 20 && holds(far.memory, SIZE, 3));
}
