"""The whole search, and the writers' side of the table in flows.pxd.

Writers take turns under a lock. They hold it for one key or one group of slots, and never need
the GIL meanwhile.
"""

from libc.stdint cimport UINT64_MAX, uint32_t, uint64_t

from pydrv._fast.base.cpu cimport cpu_relax, prefetch
from pydrv._fast.packet.flow cimport Flow
from pydrv._fast.tables.keys cimport (
    LONG, SLOT_MASK, Head, Tail, head_of, kind_of, same_tail, tail_of, unpack
)
from pydrv._fast.tables.version cimport next_step, undisturbed
from pydrv._fast.tables.words cimport load_word, nanoseconds, store_word, swap_word


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    int pthread_mutex_init(pthread_mutex_t *mutex, void *attributes)
    int pthread_mutex_lock(pthread_mutex_t *mutex)
    int pthread_mutex_trylock(pthread_mutex_t *mutex)
    int pthread_mutex_unlock(pthread_mutex_t *mutex)
    int pthread_atfork(void (*before)() noexcept nogil, void (*in_parent)() noexcept nogil,
                       void (*in_child)() noexcept nogil)


cdef enum:
    HOLE = 1  # An entry's `second` while it is refilled: it matches no key, and ends no search.
    LOCKS = 64
    SPINS = 500

cdef struct Lock:
    pthread_mutex_t mutex
    char[128] padding

# Tables draw on one pool, so that fork() can take every lock: no child inherits half a change.
cdef Lock[LOCKS] locks
cdef size_t handed_out = 0


cdef void lock_all() noexcept nogil:
    for index in range(LOCKS):
        pthread_mutex_lock(&locks[index].mutex)


cdef void unlock_all() noexcept nogil:
    for index in range(LOCKS):
        pthread_mutex_unlock(&locks[index].mutex)


for index in range(LOCKS):
    pthread_mutex_init(&locks[index].mutex, NULL)
pthread_atfork(lock_all, unlock_all, unlock_all)


cdef void lock(FlowMap *table) noexcept nogil:
    for _ in range(SPINS):  # A change takes far less time than going to sleep does.
        if pthread_mutex_trylock(<pthread_mutex_t *>table.lock) == 0:
            return
        cpu_relax()
    pthread_mutex_lock(<pthread_mutex_t *>table.lock)


cdef void unlock(FlowMap *table) noexcept nogil:
    pthread_mutex_unlock(<pthread_mutex_t *>table.lock)


cdef void flows_start(FlowMap *table) noexcept:
    """Finish a table that has its sizes, its secret and its zeroed arrays."""
    global handed_out
    handed_out += 1
    table.lock = &locks[handed_out % LOCKS].mutex
    for node in range(2 * table.groups):
        table.earliest[node] = UINT64_MAX


# Entries

cdef inline uint64_t after(const FlowMap *table, uint64_t at) noexcept nogil:
    return at + 1 if at + 1 < table.lines * LINE else 0


cdef inline uint32_t probe(const FlowMap *table, Head head, Tail tail, uint64_t *at) noexcept nogil:
    """Move `at` on to the key and give its slot, or to the first empty entry and give 0."""
    cdef uint32_t slot
    while load_word(&table.entries[at[0]].second):
        slot = slot_in(&table.entries[at[0]], head)
        if slot and (kind_of(head) < LONG or same_tail(&table.tails[slot], tail)):
            return slot
        at[0] = after(table, at[0])
    return 0


cdef uint32_t flows_search(FlowMap *table, Head head, Tail tail, double now) noexcept nogil:
    cdef uint64_t seen, at
    cdef uint32_t slot = AGAIN
    while slot == AGAIN:
        seen, at = load_word(&table.changes), home_of(table, head)
        slot = probe(table, head, tail, &at)
        if slot:
            slot = use(table, slot, seen, now)
        elif not undisturbed(&table.changes, seen):
            slot = AGAIN
    return slot


cdef uint64_t entry_of(const FlowMap *table, uint32_t slot) noexcept nogil:
    cdef uint64_t at = table.homes[slot]
    while table.entries[at].second & SLOT_MASK != slot:
        at = after(table, at)
    return at


cdef inline void fill(Head *entry, uint64_t first, uint64_t second) noexcept nogil:
    store_word(&entry.first, first)
    store_word(&entry.second, second)


cdef void erase(FlowMap *table, uint32_t slot) noexcept nogil:
    """Free a slot, and move later keys back over its entry: churn leaves no tombstones."""
    cdef uint64_t hole = entry_of(table, slot), at = after(table, hole), home
    cdef Head entry
    store_word(&table.entries[hole].second, HOLE)
    next_step(&table.changes)  # or a reader might pair half of this entry with half of the next
    while table.entries[at].second:
        entry = table.entries[at]
        home = home_of(table, Head(entry.first, entry.second & ~<uint64_t>SLOT_MASK))
        if at - home >= at - hole:  # Its search passes the hole. Both wrap as the table does.
            fill(&table.entries[hole], entry.first, entry.second)
            next_step(&table.changes)  # or a reader between the two places would miss the key
            hole = at
            store_word(&table.entries[hole].second, HOLE)
            next_step(&table.changes)
        at = after(table, at)
    fill(&table.entries[hole], 0, 0)
    table.homes[slot], table.free = ~table.free, slot
    table.count -= 1


# Expiry. `earliest` is a binary tree with its root at 1 and a leaf for each group of slots. No
# deadline under a node is earlier than the node. Readers only put deadlines off, so that stays
# true without their help, and the root alone shows that a full table has nothing to give.

cdef void set_deadline(FlowMap *table, uint32_t slot, uint64_t deadline) noexcept nogil:
    store_word(&table.deadlines[slot], deadline)
    cdef uint32_t node = table.groups + slot // GROUP
    while node and table.earliest[node] > deadline:
        table.earliest[node] = deadline
        node //= 2


cdef void sweep(FlowMap *table, uint32_t group, uint64_t time) noexcept nogil:
    """Free a group's expired slots, and bring the tree up to date with the others."""
    cdef uint64_t deadline, earliest = UINT64_MAX
    cdef uint32_t[GROUP] expired
    cdef uint32_t slot, count = 0, node = table.groups + group
    for slot in range(group * GROUP, (group + 1) * GROUP):
        deadline = load_word(&table.deadlines[slot])  # 0 in a free slot
        if 0 < deadline <= time and swap_word(&table.deadlines[slot], deadline, 0):
            prefetch(&table.entries[table.homes[slot]])
            expired[count] = slot
            count += 1
        elif deadline:
            earliest = min(earliest, deadline)
    for slot in expired[:count]:
        erase(table, slot)
    while node:
        table.earliest[node] = earliest
        earliest = min(earliest, table.earliest[node ^ 1])
        node //= 2


cdef void reclaim(FlowMap *table, uint64_t time) noexcept nogil:
    """Sweep one group, if any is due."""
    cdef uint32_t node = 1
    if table.earliest[1] <= time:
        while node < table.groups:
            node = 2 * node + (table.earliest[2 * node + 1] < table.earliest[2 * node])
        sweep(table, node - table.groups, time)
    elif table.next_sweep <= time:
        # Go round twice in each `idle`, or the groups of a busy table would all fall due at once.
        table.next_sweep = time + table.idle // (2 * table.groups)
        table.swept = (table.swept + 1) % table.groups
        sweep(table, table.swept, time)


cdef bint retire(FlowMap *table, uint32_t slot, uint64_t time) noexcept nogil:
    """Erase a key if it has expired, unless a reader uses it first."""
    cdef uint64_t deadline = load_word(&table.deadlines[slot])
    if deadline > time or not swap_word(&table.deadlines[slot], deadline, 0):
        return False
    erase(table, slot)
    return True


# Changes

cdef uint32_t try_insert(FlowMap *table, Head head, Tail tail, double now) noexcept nogil:
    """The slot, with NEW if it is; 0 if the table is full; or AGAIN."""
    cdef uint64_t time = nanoseconds(now), home = home_of(table, head), at = home
    if table.deadlines:
        reclaim(table, time)
    cdef uint32_t slot = probe(table, head, tail, &at)
    if slot:
        if table.deadlines and retire(table, slot, time):
            return AGAIN
        return use(table, slot, table.changes, now) or AGAIN
    if table.count == table.capacity:
        return AGAIN if table.deadlines and table.earliest[1] <= time else 0
    if table.free:
        slot, table.free = table.free, ~table.homes[table.free]
    else:
        slot = table.used = table.used + 1
    table.count += 1
    table.homes[slot] = home
    if kind_of(head) >= LONG:
        table.tails[slot] = tail
    if table.deadlines:
        set_deadline(table, slot, time + table.idle)
    fill(&table.entries[at], head.first, head.second | slot)
    return slot | NEW


cdef uint32_t flows_insert(FlowMap *table, Head head, Tail tail, double now) noexcept nogil:
    cdef uint32_t slot = AGAIN
    while slot == AGAIN:
        lock(table)
        slot = try_insert(table, head, tail, now)
        unlock(table)
    return slot


cdef inline bint is_live(const FlowMap *table, uint32_t slot, double now) noexcept nogil:
    return not table.deadlines or load_word(&table.deadlines[slot]) > nanoseconds(now)


cdef bint flows_delete(FlowMap *table, Flow key, double now) noexcept nogil:
    cdef Head head = head_of(&table.secret, &key)
    cdef uint64_t at = home_of(table, head)
    lock(table)
    cdef uint32_t slot = probe(table, head, tail_of(&key), &at)
    cdef bint was_live = slot and is_live(table, slot, now)
    if slot:
        if table.deadlines:
            store_word(&table.deadlines[slot], 0)
        erase(table, slot)
    unlock(table)
    return was_live


cdef bint flows_key(FlowMap *table, uint32_t slot, double now, Flow *key) noexcept nogil:
    """Which key has a slot, if a live one does."""
    lock(table)
    cdef bint found = 0 < slot <= table.used and table.homes[slot] >= 0
    found = found and is_live(table, slot, now)
    if found:
        key[0] = unpack(&table.secret, table.entries[entry_of(table, slot)], table.tails[slot])
    unlock(table)
    return found


cdef uint32_t flows_count(const FlowMap *table, double now) noexcept nogil:
    if not table.deadlines or table.earliest[1] > nanoseconds(now):
        return table.count
    cdef uint32_t slot, count = 0
    for slot in range(1, table.used + 1):
        count += is_live(table, slot, now)
    return count
