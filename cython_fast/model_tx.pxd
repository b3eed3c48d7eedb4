from pydrv._fast.model_state cimport Nic


cdef void transmit(Nic *nic) noexcept nogil
