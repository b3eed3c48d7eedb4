/* Waits in epoll, and sends count= packets back where they came from. Then it prints the first
   socket's statistics. With edge=1 epoll is edge-triggered, with kick=0 it never calls sendto(),
   and with before=N it also sends the N bytes that precede each packet. With shrink=1 it empties
   the file behind its UMEM, whose packets it never reads. */
#include "xsk.h"
#include <sys/epoll.h>

#define CONTINUED 1
#define RW (PROT_READ | PROT_WRITE)

static int file;

/* As umem= asks: private, heap, shared, huge, file (a private mapping of one), pieces (of two
   shared files, swapped), huge_file (shared) or mixed (half shared). */
static char *allocate(size_t size) {
    const char *kind = option("umem", "private");
    int anonymous = MAP_ANONYMOUS | (strcmp(kind, "shared") ? MAP_PRIVATE : MAP_SHARED);
    if (!strcmp(kind, "heap"))
        return aligned_alloc(4096, size);
    if (!strcmp(kind, "huge"))  /* It starts and ends inside a huge page. */
        return (char *)mmap(NULL, size + (2 << 20), RW, anonymous | MAP_HUGETLB, -1, 0) + 4096;
    int is_huge = !strcmp(kind, "huge_file"), half = size / 2;
    file = memfd_create("test", is_huge ? MFD_HUGETLB : 0);
    must(ftruncate(file, size), "ftruncate");
    if (is_huge)
        return mmap(NULL, size, RW, MAP_SHARED, file, 0);
    char *base = mmap(NULL, size, RW, anonymous, -1, 0);
    if (!strcmp(kind, "file"))
        mmap(base, size, RW, MAP_PRIVATE | MAP_FIXED, file, 0);
    if (!strcmp(kind, "pieces") || !strcmp(kind, "mixed"))
        mmap(base, half, RW, MAP_SHARED | MAP_FIXED, file, half);
    if (!strcmp(kind, "pieces"))
        mmap(base + half, half, RW, MAP_SHARED | MAP_FIXED, file, 0);
    return base;
}

static void lend(struct xsk *xsk, uint64_t addr) {
    ((uint64_t *)xsk->fill.entries)[*xsk->fill.producer % xsk->fill.size] = addr;
    store(xsk->fill.producer, *xsk->fill.producer + 1);
}

/* Each socket has as many frames as its fill and Tx rings hold, so neither can overflow. */
static int echo(struct xsk *xsk, long *in_flight) {
    uint32_t start = *xsk->rx.consumer, end = load(xsk->rx.producer), next = *xsk->tx.producer;
    int packets = 0, before = number("before", 0);
    for (uint32_t i = start; i != end; i++) {
        struct xdp_desc entry = ((struct xdp_desc *)xsk->rx.entries)[i % xsk->rx.size];
        entry.addr -= before, entry.len += before;
        ((struct xdp_desc *)xsk->tx.entries)[next++ % xsk->tx.size] = entry;
        packets += !(entry.options & CONTINUED);
    }
    *in_flight += end - start;
    store(xsk->rx.consumer, end);
    store(xsk->tx.producer, next);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (packets && load(xsk->tx.flags) & XDP_RING_NEED_WAKEUP && number("kick", 1))
        must(sendto(xsk->fd, NULL, 0, MSG_DONTWAIT, NULL, 0), "sendto");
    return packets;
}

static void reuse_completed(struct xsk *xsk, long *in_flight) {
    struct ring *ring = &xsk->completion;
    for (; *ring->consumer != load(ring->producer); --*in_flight) {
        lend(xsk, ((uint64_t *)ring->entries)[*ring->consumer % ring->size]);
        store(ring->consumer, *ring->consumer + 1);
    }
    must(recvfrom(xsk->fd, NULL, 0, MSG_DONTWAIT, NULL, NULL), "recvfrom");
}

int main(int argc, char **argv) {
    words = argv;
    struct xsk sockets[MOST_SOCKETS];
    size_t frames = number("ring", 512), size = 4 * frames * 2048;
    struct umem umem = {allocate(size), size, 2048, 0, number("umem_flags", 0)};
    memset(umem.base, 0x5A, size);
    int count = open_sockets(&umem, sockets), epoll = epoll_create1(0);
    for (size_t i = 0; i < size; i++)
        if (umem.base[i] != 0x5A)
            return puts("registering has changed the UMEM"), 4;
    if (number("shrink", 0))
        must(ftruncate(file, 0), "ftruncate");
    for (int n = 0; n < count; n++) {
        for (size_t i = 0; i < frames; i++)
            lend(&sockets[n], (n * frames + i) * 2048);
        struct epoll_event event = {EPOLLIN | (number("edge", 0) ? EPOLLET : 0), {.u32 = n}};
        must(epoll_ctl(epoll, EPOLL_CTL_ADD, sockets[n].fd, &event), "epoll_ctl");
    }
    puts("ready"), fflush(stdout);

    long left = number("count", 0), in_flight = 0;
    while (left > 0 || in_flight) {
        /* Only epoll says which Rx ring to read, and only completions are ever polled for. */
        struct epoll_event event;
        if (epoll_wait(epoll, &event, 1, in_flight ? 1 : -1) == 1)
            left -= echo(&sockets[event.data.u32], &in_flight);
        for (int n = 0; n < count; n++)
            reuse_completed(&sockets[n], &in_flight);
    }

    uint64_t stats[6];
    uint32_t options;
    int fd = sockets[0].fd;
    must(getsockopt(fd, SOL_XDP, XDP_STATISTICS, stats, &(socklen_t){sizeof(stats)}), "stats");
    must(getsockopt(fd, SOL_XDP, XDP_OPTIONS, &options, &(socklen_t){4}), "options");
    printf("rx_dropped=%lu zero_copy=%u\n", stats[0], options & XDP_OPTIONS_ZEROCOPY);
    fflush(stdout);
    if (number("close", 0))  /* Then it stays, for a look at what pydrv has let go of. */
        close(fd), puts("closed"), fflush(stdout), getchar();
    if (number("linger", 0))  /* Its sockets stay open until it has read a line. */
        getchar();
    return 0;
}
