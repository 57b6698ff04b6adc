/* Verbs that no stock program checks, through stock libibverbs. Usage: verbs DEVICE PEER-DEVICE
 *
 * Each case runs in a process of its own, and leaves its objects for the kernel to destroy. */
#include <sys/wait.h>

#include "rig.h"

static struct side open_side(const char *name) {
    struct ibv_device **device = ibv_get_device_list(NULL);
    while (device && *device && strcmp(ibv_get_device_name(*device), name)) device++;
    CHECK(device && *device);
    struct side side = {.context = ibv_open_device(*device), .is_mlx4 = !strncmp(name, "mlx4", 4)};
    struct ibv_port_attr port;
    CHECK(side.context && !ibv_query_port(side.context, 1, &port));
    side.lid = port.lid;
    CHECK(side.pd = ibv_alloc_pd(side.context));
    CHECK(side.cq = ibv_create_cq(side.context, 63, NULL, NULL, 0));
    CHECK(side.memory = calloc(SIZE, 1));
    CHECK(side.mr = ibv_reg_mr(side.pd, side.memory, SIZE, IBV_ACCESS_LOCAL_WRITE | RIGHTS));
    return side;
}

#define CASE(name) {#name, name}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        CASE(attributes), CASE(draining), CASE(send_errors), CASE(flushing), CASE(shared_receives),
        CASE(unreliable), CASE(extended), CASE(resizing), CASE(multicast), CASE(any_alignment),
        CASE(registering_again), CASE(windows_type_1), CASE(windows_type_2),
    };
    EQUAL(count, 3);
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        if (fork() == 0) {
            near = open_side(arguments[1]);
            far = open_side(arguments[2]);
            cases[index].run();
            return 0;
        }
        int status = -1;
        wait(&status);
        printf("%s %s\n", status ? "FAILED" : "ok", cases[index].name);
        fflush(stdout);
    }
    return 0;
}
