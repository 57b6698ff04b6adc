/* Verbs that no stock program checks, through stock libibverbs. The kernel's driver and ours must pass the same cases.
 *
 * Usage: verbs DEVICE PEER-DEVICE [CASE [NUMBER]]
 *
 * Without a name it runs every case that needs no help, each in a process of its own, which leaves its objects for the
 * driver to destroy. On the simulator, PEER_SIM_HOST is the host of the peer. */
#include "rig.h"

long number;
static const char *near_name, *far_name;

struct ibv_device *device_named(const char *name) {
    struct ibv_device **device = ibv_get_device_list(NULL);
    while (device && *device && strcmp(ibv_get_device_name(*device), name)) device++;
    CHECK(device && *device);
    return *device;
}

static struct side open_side(const char *name) {
    struct side side = {.context = ibv_open_device(device_named(name)), .is_mlx4 = strncmp(name, "mlx5", 4) != 0};
    struct ibv_port_attr port;
    CHECK(side.context && !ibv_query_port(side.context, 1, &port));
    side.lid = port.lid;
    CHECK(side.pd = ibv_alloc_pd(side.context));
    CHECK(side.cq = ibv_create_cq(side.context, 63, NULL, NULL, 0));
    CHECK(side.memory = calloc(SIZE, 1));
    CHECK(side.mr = ibv_reg_mr(side.pd, side.memory, SIZE, IBV_ACCESS_LOCAL_WRITE | RIGHTS));
    return side;
}

void open_sides(void) {
    near = open_side(near_name);
    if (getenv("PEER_SIM_HOST")) setenv("SIM_HOST", getenv("PEER_SIM_HOST"), 1);
    far = open_side(far_name);
}

static const struct {
    const char *name;
    void (*run)(void);
    enum { ALWAYS, BY_NAME, OPENS_ITSELF } kind;
} cases[] = {
#define CASE(name, kind) {#name, name, kind}
    CASE(attributes, ALWAYS), CASE(draining, ALWAYS), CASE(send_errors, ALWAYS), CASE(flushing, ALWAYS),
    CASE(shared_receives, ALWAYS), CASE(unreliable, ALWAYS), CASE(extended, ALWAYS), CASE(resizing, ALWAYS),
    CASE(multicast, ALWAYS), CASE(any_alignment, ALWAYS), CASE(registering_again, ALWAYS),
    CASE(windows_type_1, ALWAYS), CASE(windows_type_2, ALWAYS), CASE(every_byte, ALWAYS), CASE(any_memory, ALWAYS),
    CASE(forking, ALWAYS), CASE(no_system_calls, ALWAYS), CASE(completion_events, ALWAYS), CASE(wrong_commands, ALWAYS),
    CASE(quotas, BY_NAME), CASE(streaming, BY_NAME), CASE(until_fatal, BY_NAME), CASE(costs, BY_NAME),
    CASE(firmware_commands, BY_NAME), CASE(kills, OPENS_ITSELF),
};

int main(int count, char **arguments) {
    CHECK(count >= 3);
    near_name = arguments[1], far_name = arguments[2], number = count > 4 ? atol(arguments[4]) : 0;
    setlinebuf(stdout);
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        if (count > 3 ? strcmp(arguments[3], cases[index].name) : cases[index].kind != ALWAYS) continue;
        if (count > 3 || fork() == 0) {
            if (cases[index].kind != OPENS_ITSELF) open_sides();
            cases[index].run();
            printf("ok %s\n", cases[index].name);
            return 0;
        }
        int status = -1;
        wait(&status);
        if (status) printf("FAILED %s\n", cases[index].name);
    }
    return count > 3;
}
