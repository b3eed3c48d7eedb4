"""Finds how many stages of rehearsal pay, by timing each number now and then.

Rehearsing is wasted while the lookups hit the cache, and whether they do depends on the traffic.
"""

from libc.stdint cimport uint32_t

from pydrv._fast.base.cpu cimport monotonic


cdef enum:  # in batches
    WARM_UP = 6  # Each number of stages has its own data, which must first return to the cache.
    SAMPLES = 12
    REST = 2000  # between trials

cdef enum:
    FEWEST_PACKETS = 8  # A smaller batch is over too soon to be timed.

cdef struct Trial:  # All zeros is its start.
    uint32_t stages  # to use now
    uint32_t rest, batches
    uint32_t tried, best_stages  # How many numbers have had their turn, and which one leads.
    double began, best_time
    double total, slowest  # of the samples for this number, in seconds a packet


cdef inline bint begin_batch(Trial *trial, uint32_t packets, uint32_t most_stages) noexcept nogil:
    """Whether to call end_batch()."""
    if trial.rest or packets < FEWEST_PACKETS:
        trial.rest -= trial.rest > 0
        return False
    # The most go first. They are never far from the best, whereas 0 can be five times slower.
    trial.stages = most_stages - trial.tried
    trial.batches += 1
    trial.began = monotonic()
    return trial.batches > WARM_UP


cdef inline void end_batch(Trial *trial, uint32_t packets) noexcept nogil:
    cdef double time = (monotonic() - trial.began) / packets
    trial.total, trial.slowest = trial.total + time, max(trial.slowest, time)
    time = trial.total - trial.slowest  # That one may have been interrupted.
    # A number's turn ends early once it has taken longer than the leader took for all its samples.
    if not trial.tried or time < trial.best_time:
        if trial.batches < WARM_UP + SAMPLES:
            return
        trial.best_time, trial.best_stages = time, trial.stages
    trial.total = trial.slowest = trial.batches = 0
    trial.tried += 1
    if not trial.stages:
        trial.stages, trial.tried, trial.rest = trial.best_stages, 0, REST
