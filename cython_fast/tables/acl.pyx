"""The memory of an Acl, and matches of columns. pydrv.tables.acl checks the rules."""

cimport numpy as cnp
from libc.stdint cimport UINT64_MAX, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free

from pydrv._fast.packet.flow cimport Flow
from pydrv._fast.tables.pages cimport give_back, map_zeros, prefer_huge_pages, unmap
from pydrv._fast.tables.version cimport begin_lookup, next_step, undisturbed
from pydrv._fast.tables.words cimport load_pointer, store_pointer

from pydrv._fast.packet.flow import FLOW

cnp.import_array()

BLOCK_RULES = ROW_RULES


cdef enum:
    MANY_RULES = 128  # From here, huge pages are worth their memory.
    LONG_COLUMN = 512  # From here, a match lets other threads run.


cdef struct Range:
    uint16_t low, high


cdef struct Rule:  # Each part of a flow must be in its range.
    Range version, has_ports, protocol, sport, dport
    Range[16] src, dst


cdef class Classifier:
    cdef AclTable table

    def __cinit__(self):
        self.table.rules = self.blank_rules(0)

    def __dealloc__(self):
        cdef Rules *rules
        while self.table.rules:
            rules, self.table.rules = self.table.rules, self.table.rules.next
            unmap(rules.blocks, rules.capacity * sizeof(Block))
            free(rules)

    @property
    def address(self):
        """Where handlers find the table."""
        return <uintptr_t>&self.table

    cdef Rules *blank_rules(self, size_t blocks) except NULL:
        """Sizes are powers of two, so that retired ones are few, and fit again."""
        cdef Rules *before = self.table.rules
        cdef Rules *rules
        cdef size_t capacity = 1
        while capacity < blocks:
            capacity *= 2
        while before and before.next:
            rules = before.next
            if rules.capacity == capacity:
                before.next = rules.next
                return rules
            before = rules
        cdef void *memory = map_zeros(capacity * sizeof(Block))
        rules = <Rules *>calloc(1, sizeof(Rules) + capacity * sizeof(uint64_t))
        if not rules:
            unmap(memory, capacity * sizeof(Block))
            raise MemoryError()
        rules.blocks, rules.ends, rules.capacity = <Block *>memory, <uint64_t *>&rules[1], capacity
        return rules

    def _replace(self, const uint16_t[::1] ranges, Part part, const uint64_t[::1] ends,
                 const uint32_t[:, ::1] numbers):
        """Keeps the GIL, and with it other writers away."""
        cdef size_t count = ranges.nbytes // sizeof(Rule), blocks = len(ends), i
        cdef const Rule *given = <const Rule *>&ranges[0]
        cdef Rules *old = self.table.rules
        cdef Rules *rules = self.blank_rules(blocks)
        rules.count, rules.src_bytes, rules.dst_bytes, rules.next = blocks, 0, 0, old
        rules.part = part
        for i in range(rules.capacity):
            rules.ends[i] = ends[i] if i < blocks else UINT64_MAX
        if count >= MANY_RULES:
            prefer_huge_pages(rules.blocks, rules.capacity * sizeof(Block))
        for i in range(count):
            if given[i].version.high == 6:
                rules.src_bytes = max(rules.src_bytes, bytes_that_matter(given[i].src))
                rules.dst_bytes = max(rules.dst_bytes, bytes_that_matter(given[i].dst))
        for i in range(blocks):
            fill(rules, rules.blocks + i, given, &numbers[i, 0])
        store_pointer(&self.table.rules, rules)
        next_step(&self.table.version)
        give_back(old.blocks, old.capacity * sizeof(Block))

    def _match(self, cnp.ndarray flows not None):
        """None, unless they are flows."""
        if flows.descr is not FLOW and flows.descr != FLOW:
            return None
        if not cnp.PyArray_ISCARRAY_RO(flows):
            flows = flows.copy()
        cdef cnp.ndarray found = cnp.PyArray_EMPTY(flows.ndim, flows.shape, cnp.NPY_INTP, 0)
        cdef size_t rows = cnp.PyArray_SIZE(flows)
        if rows < LONG_COLUMN:
            match_each(&self.table, <Flow *>flows.data, <size_t *>found.data, rows)
        else:
            with nogil:
                match_each(&self.table, <Flow *>flows.data, <size_t *>found.data, rows)
        return found


cdef uint32_t search(const AclTable *table, Flow flow, const Rules *tried,
                     uint32_t tried_in) noexcept nogil:
    """In the version `tried_in`, the first block of the flow's section of `tried` had no match."""
    cdef const Rules *rules
    cdef uint32_t version, rule
    cdef size_t block
    cdef bint skips
    while True:
        version = begin_lookup(&table.version)
        rules, rule = <Rules *>load_pointer(&table.rules), 0
        skips = rules == tried and version == tried_in  # The rules change before the version does.
        for block in range(first_block(rules, &flow), rules.capacity):
            if not skips:
                rule = rules.blocks[block].numbers[match_in(rules, rules.blocks + block, &flow)]
            if rule or ends_section(rules, block):
                break
            skips = False
        if undisturbed(&table.version, version):
            return rule


cdef void match_each(const AclTable *table, const Flow *flows, size_t *found,
                     size_t rows) noexcept nogil:
    cdef size_t i
    for i in range(rows):
        found[i] = acl_match(table, flows + i)


cdef uint32_t bytes_that_matter(const Range *address) noexcept:
    cdef uint32_t size = 16
    while size and address[size - 1].high - address[size - 1].low == 255:
        size -= 1
    return size


cdef void fill(const Rules *rules, Block *block, const Rule *given,
               const uint32_t *numbers) noexcept:
    cdef size_t number, count = 0
    cdef long i, version, has_ports
    cdef const Rule *rule
    while count < ROW_RULES and numbers[count]:
        rule = given + numbers[count] - 1
        cut(&block.sport, rule.sport)
        cut(&block.dport, rule.dport)
        block.numbers[count + 1] = numbers[count]
        count += 1
    number_rows(&block.sport)
    number_rows(&block.dport)
    for number in range(count):
        rule = given + numbers[number] - 1
        for version in range(rule.version.low >> 1, (rule.version.high >> 1) + 1):
            for has_ports in range(rule.has_ports.low, rule.has_ports.high + 1):
                mark(block.kinds[version][has_ports], rule.protocol, number)
        mark(block.sport.rows, rows_of(&block.sport, rule.sport), number)
        mark(block.dport.rows, rows_of(&block.dport, rule.dport), number)
        for i in range(max(4, rules.src_bytes)):
            mark(block.src[i], rule.src[i], number)
        for i in range(max(4, rules.dst_bytes)):
            mark(block.dst[i], rule.dst[i], number)


cdef inline void cut(Ports *ports, Range numbers) noexcept:
    ports.row_of[numbers.low] = ports.row_of[<uint16_t>(numbers.high + 1)] = 1


cdef void number_rows(Ports *ports) noexcept:
    """A new row starts at each cut, so ports that no rule tells apart share one."""
    cdef size_t i
    ports.row_of[0] = 0
    for i in range(1, 1 << 16):
        ports.row_of[i] += ports.row_of[i - 1]


cdef inline Range rows_of(const Ports *ports, Range numbers) noexcept:
    return Range(ports.row_of[numbers.low], ports.row_of[numbers.high])


cdef void mark(Row *rows, Range which, size_t rule) noexcept:
    cdef long i
    for i in range(which.low, which.high + 1):
        (<uint32_t *>(rows + i))[rule // 32] |= 1U << rule % 32
