"""A hash table from keys to slots, with linear probing. This is the readers' side.

A key's search starts at the first of four entries that share a cache line, and nine times in ten
it ends in that line. Readers take no lock and never wait for a writer: they look again if an entry
was removed or moved meanwhile, which `changes` tells them.
"""

from libc.stdint cimport int32_t, uint32_t, uint64_t

from pydrv._fast.base.cpu cimport likely, prefetch
from pydrv._fast.packet.flow cimport Flow, copy_of_flow
from pydrv._fast.tables.keys cimport (
    LONG, SLOT_MASK, Head, Secret, Tail, address_key, hash_of, head_of, kind_of, number_key,
    same_tail, tail_of
)
from pydrv._fast.tables.version cimport undisturbed
from pydrv._fast.tables.words cimport high_product, load_word, nanoseconds, swap_word


cdef enum:
    LINE = 4  # entries
    GROUP = 64  # slots that are checked for expiry together
    SLACK = 1024  # A key may outlive `idle` by one part in so many.
    AGAIN = SLOT_MASK + 1  # in place of a slot: a writer came between
    NEW = SLOT_MASK + 1  # added to a slot

cdef struct Trail:  # How far prefetching has come with one key. An old one does no harm.
    uint64_t first  # of the key's Head
    const Head *entry  # Where its search starts, and later where it seems to end.

cdef struct FlowMap:
    Head *entries  # `second` is 0 in an empty one.
    uint64_t lines
    Tail *tails  # by slot
    uint64_t *deadlines  # by slot, in nanoseconds; NULL if keys never expire
    uint64_t idle
    Secret secret
    uint64_t changes
    char[88] padding  # The rest is the writers', and stays out of the readers' cache lines.
    void *lock
    uint32_t capacity, count
    uint32_t used  # No slot above it was ever given out.
    uint32_t free  # the first of a list of slots that came back
    int32_t *homes  # by slot: where its search starts, or if it is free, ~ the next in the list
    uint64_t *earliest  # a tree over the groups' deadlines
    uint32_t groups, swept
    uint64_t next_sweep


cdef void flows_start(FlowMap *table) noexcept
cdef uint32_t flows_search(FlowMap *table, Head head, Tail tail, double now) noexcept nogil
cdef uint32_t flows_insert(FlowMap *table, Head head, Tail tail, double now) noexcept nogil
cdef bint flows_delete(FlowMap *table, Flow key, double now) noexcept nogil
cdef bint flows_key(FlowMap *table, uint32_t slot, double now, Flow *key) noexcept nogil
cdef uint32_t flows_count(const FlowMap *table, double now) noexcept nogil


cdef inline uint64_t home_of(const FlowMap *table, Head head) noexcept nogil:
    return high_product(hash_of(&table.secret, head), table.lines) * LINE


cdef inline uint32_t slot_in(const Head *entry, Head head) noexcept nogil:
    """The entry's slot if it has this head, or else 0."""
    cdef uint64_t slot = load_word(&entry.second) ^ head.second  # A writer stores this one last.
    return slot if slot <= SLOT_MASK and load_word(&entry.first) == head.first else 0


cdef inline const Head *likeliest(const Head *line, uint64_t first) noexcept nogil:
    """Which entry of a line to try. It is arithmetic, as no CPU could predict a branch."""
    return line + (
        <size_t>(line[1].first == first)
        | <size_t>(line[2].first == first) * 2
        | <size_t>(line[3].first == first) * 3
    )


cdef inline uint32_t use(FlowMap *table, uint32_t slot, uint64_t seen, double now) noexcept nogil:
    """Finish a search that began when `changes` was `seen`: the slot, 0 if expired, or AGAIN."""
    if not table.deadlines:
        return slot if undisturbed(&table.changes, seen) else AGAIN
    cdef uint64_t time = nanoseconds(now), deadline = load_word(&table.deadlines[slot])
    if not undisturbed(&table.changes, seen):
        return AGAIN
    if deadline <= time:
        return 0
    # A thread whose clock is ahead may be taking the slot away. Only one of us wins the swap.
    cdef uint64_t later = time + table.idle, slack = table.idle // SLACK
    if deadline < later:
        # A swap is slow, so a busy key's deadline is put off a little further, to last a while.
        later += slack if later - deadline < slack else 0
        if not swap_word(&table.deadlines[slot], deadline, later):
            return AGAIN
    return slot


cdef inline bint leads_into(const FlowMap *table, const Trail *trail) noexcept nogil:
    """A trail may be unused, or left from a lookup in another table."""
    return likely(<size_t>trail.entry - <size_t>table.entries < table.lines * LINE * sizeof(Head))


cdef inline uint32_t find_head(FlowMap *table, Head head, const Flow *key, double now,
                               const Trail *trail) noexcept nogil:
    """The trail may be NULL. If it leads to the key, nothing has to wait for the hash."""
    cdef uint64_t seen = load_word(&table.changes)
    cdef uint32_t slot = slot_in(trail.entry, head) if trail and leads_into(table, trail) else 0
    cdef const Head *line = NULL
    cdef const Head *entry = NULL
    if not slot:
        line = table.entries + home_of(table, head)
        entry = likeliest(line, head.first)
        slot = slot_in(entry, head)
    if likely(slot and (kind_of(head) < LONG or same_tail(&table.tails[slot], tail_of(key)))):
        slot = use(table, slot, seen, now)
        if likely(slot != AGAIN):
            return slot
    elif not slot and not (line[LINE - 1].second | (entry - line)):
        # The line is not full, and no other entry of it resembles the key: the search ends here.
        if undisturbed(&table.changes, seen):
            return 0
    return flows_search(table, head, tail_of(key), now)


cdef inline uint32_t flows_find(FlowMap *table, const Flow *key, double now,
                                const Trail *trail) noexcept nogil:
    return find_head(table, head_of(&table.secret, key), key, now, trail)


cdef inline uint32_t flows_add(FlowMap *table, const Flow *key, double now, const Trail *trail,
                               bint *is_new) noexcept nogil:
    cdef Head head = head_of(&table.secret, key)
    cdef uint32_t slot = find_head(table, head, key, now, trail)
    if not likely(slot):
        slot = flows_insert(table, head, tail_of(key), now)
    is_new[0] = slot >= NEW
    return slot & SLOT_MASK


cdef inline bint flows_remove(FlowMap *table, const Flow *key, double now) noexcept nogil:
    return flows_delete(table, copy_of_flow(key), now)


# Two stages of prefetching, each some keys ahead of the next.

cdef inline void start_trail(const FlowMap *table, const Flow *key, Trail *trail) noexcept nogil:
    cdef Head head = head_of(&table.secret, key)
    cdef const Head *line = table.entries + home_of(table, head)
    prefetch(line)
    prefetch(line + LINE)
    trail.first, trail.entry = head.first, line


cdef inline uint32_t follow_trail(const FlowMap *table, const Flow *key,
                                  Trail *trail) noexcept nogil:
    """Returns a guess at the slot, by which the caller can prefetch its own arrays.

    An old trail may start in mid-line, so this can read up to seven entries past the last. The
    table's other arrays lie there, and a wild guess is only ever prefetched or checked.
    """
    if not leads_into(table, trail):
        return 0
    cdef const Head *line = trail.entry
    cdef const Head *entry = likeliest(line, trail.first)
    if not likely(entry.first == trail.first) and line[LINE - 1].second:
        entry = likeliest(line + LINE, trail.first)
    cdef uint32_t slot = entry.second & SLOT_MASK
    trail.entry = entry
    if table.deadlines:
        prefetch(&table.deadlines[slot])
    if kind_of(head_of(&table.secret, key)) >= LONG:
        prefetch(&table.tails[slot])
        prefetch(&table.tails[slot].version)
    return slot
