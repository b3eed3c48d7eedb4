from pydrv._fast.model_state cimport Nic


cdef void transmit(Nic *nic, bint by_receiver) noexcept nogil
