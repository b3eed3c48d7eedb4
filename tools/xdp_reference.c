/* The yardstick for bench_xdp.py: AF_XDP in plain C, with the smallest possible XDP program.
 *
 *     xdp_reference IFACE IFACE PACKETS BYTES SECONDS
 *
 * Keeps PACKETS circling between the two ends of a cable, and prints nanoseconds per packet. */
#include <errno.h>
#include <linux/bpf.h>
#include <linux/if_link.h>
#include <linux/if_xdp.h>
#include <net/if.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { FRAMES = 4096, FRAME = 4096, RING = 2048, BATCH = 256, MAX_TX_SKB_BUDGET = 9 };

struct ring { uint32_t *producer, *consumer; void *entries; };
struct xsk { int fd; struct ring rx, tx, fill, completion; };

#define LOAD(index) __atomic_load_n(index, __ATOMIC_ACQUIRE)
#define ADVANCE(index, n) __atomic_store_n(index, *(index) + (n), __ATOMIC_RELEASE)
#define DESC(ring, index) ((struct xdp_desc *)(ring).entries)[(index) % RING]
#define ADDR(ring, index) ((uint64_t *)(ring).entries)[(index) % RING]
#define BPF(command, ...) \
    check(syscall(SYS_bpf, command, &(union bpf_attr){__VA_ARGS__}, sizeof(union bpf_attr)))

static long check(long result) {
    if (result < 0) {
        perror("xdp_reference");
        exit(1);
    }
    return result;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static struct ring make_ring(int fd, int option, off_t place, struct xdp_ring_offset at,
                             size_t width) {
    check(setsockopt(fd, SOL_XDP, option, &(int){RING}, sizeof(int)));
    char *base = mmap(NULL, at.desc + RING * width, PROT_READ | PROT_WRITE, MAP_SHARED, fd, place);
    check((long)base);
    return (struct ring){(void *)(base + at.producer), (void *)(base + at.consumer), base + at.desc};
}

static void steer(int ifindex, int fd) {
    int map = BPF(BPF_MAP_CREATE, .map_type = BPF_MAP_TYPE_XSKMAP, .key_size = 4, .value_size = 4,
                  .max_entries = 1);
    BPF(BPF_MAP_UPDATE_ELEM, .map_fd = map, .key = (uintptr_t)&(int){0}, .value = (uintptr_t)&fd);
    struct bpf_insn code[] = {
        {BPF_LDX | BPF_MEM | BPF_W, 2, 1, offsetof(struct xdp_md, rx_queue_index), 0},
        {BPF_LD | BPF_IMM | BPF_DW, 1, BPF_PSEUDO_MAP_FD, 0, map},
        {0},
        {BPF_ALU64 | BPF_MOV, 3, 0, 0, XDP_PASS},
        {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect_map},
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
    };
    int program = BPF(BPF_PROG_LOAD, .prog_type = BPF_PROG_TYPE_XDP, .insn_cnt = 6,
                      .insns = (uintptr_t)code, .license = (uintptr_t)"MIT");
    BPF(BPF_LINK_CREATE, .link_create = {.prog_fd = program, .target_ifindex = ifindex,
                                         .attach_type = BPF_XDP, .flags = XDP_FLAGS_DRV_MODE});
}

static struct xsk open_xsk(const char *interface, char *umem, uint64_t first_frame) {
    int fd = check(socket(AF_XDP, SOCK_RAW, 0));
    struct xdp_umem_reg area;
    memset(&area, 0, sizeof area); /* Newer kernels read what older headers leave as padding. */
    area.addr = (uintptr_t)umem, area.len = FRAMES * FRAME, area.chunk_size = FRAME;
    check(setsockopt(fd, SOL_XDP, XDP_UMEM_REG, &area, sizeof area));
    struct xdp_mmap_offsets at;
    check(getsockopt(fd, SOL_XDP, XDP_MMAP_OFFSETS, &at, &(socklen_t){sizeof at}));
    struct xsk xsk = {
        fd,
        make_ring(fd, XDP_RX_RING, XDP_PGOFF_RX_RING, at.rx, 16),
        make_ring(fd, XDP_TX_RING, XDP_PGOFF_TX_RING, at.tx, 16),
        make_ring(fd, XDP_UMEM_FILL_RING, XDP_UMEM_PGOFF_FILL_RING, at.fr, 8),
        make_ring(fd, XDP_UMEM_COMPLETION_RING, XDP_UMEM_PGOFF_COMPLETION_RING, at.cr, 8),
    };
    setsockopt(fd, SOL_XDP, MAX_TX_SKB_BUDGET, &(int){RING}, sizeof(int));
    struct sockaddr_xdp address = {AF_XDP, XDP_USE_NEED_WAKEUP, if_nametoindex(interface), 0, 0};
    while (bind(fd, (struct sockaddr *)&address, sizeof address) < 0)
        check(errno == EBUSY ? usleep(1000) : -1);
    for (int i = 0; i < FRAMES / 4; i++)
        ADDR(xsk.fill, i) = (first_frame + i) * FRAME;
    ADVANCE(xsk.fill.producer, FRAMES / 4);
    steer(address.sxdp_ifindex, fd);
    return xsk;
}

/* Send back what has arrived, and reuse the frames that have left. */
static uint32_t reflect(struct xsk *xsk) {
    uint32_t n = LOAD(xsk->rx.producer) - *xsk->rx.consumer;
    n = n < BATCH ? n : BATCH;
    for (uint32_t i = 0; i < n; i++)
        DESC(xsk->tx, *xsk->tx.producer + i) = DESC(xsk->rx, *xsk->rx.consumer + i);
    ADVANCE(xsk->tx.producer, n);
    ADVANCE(xsk->rx.consumer, n);
    while (*xsk->tx.producer != LOAD(xsk->tx.consumer))
        send(xsk->fd, NULL, 0, MSG_DONTWAIT);
    uint32_t done = LOAD(xsk->completion.producer) - *xsk->completion.consumer;
    for (uint32_t i = 0; i < done; i++)
        ADDR(xsk->fill, *xsk->fill.producer + i) =
            ADDR(xsk->completion, *xsk->completion.consumer + i);
    ADVANCE(xsk->fill.producer, done);
    ADVANCE(xsk->completion.consumer, done);
    return n;
}

int main(int argc, char **argv) {
    if (argc != 6) {
        fputs("usage: xdp_reference IFACE IFACE PACKETS BYTES SECONDS\n", stderr);
        return 2;
    }
    char *umem = aligned_alloc(2 << 20, FRAMES * FRAME);
    madvise(umem, FRAMES * FRAME, MADV_HUGEPAGE);
    memset(umem, 2, FRAMES * FRAME);
    struct xsk near = open_xsk(argv[1], umem, 0), far = open_xsk(argv[2], umem, FRAMES / 4);
    for (int i = 0; i < atoi(argv[3]); i++)
        DESC(near.tx, i) = (struct xdp_desc){(uint64_t)(FRAMES / 2 + i) * FRAME, atoi(argv[4]), 0};
    ADVANCE(near.tx.producer, atoi(argv[3]));

    uint64_t packets = 0;
    double start = now(), seconds = atof(argv[5]);
    while (now() - start < seconds)
        for (int pass = 0; pass < 32; pass++)
            packets += reflect(&near) + reflect(&far);
    printf("%f\n", (now() - start) * 1e9 / packets);
}
