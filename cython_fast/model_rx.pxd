from pydrv._fast.model_state cimport Nic, Queue


cdef void fetch_descriptors(Nic *nic, Queue *queue) noexcept nogil
cdef void receive(Nic *nic) noexcept nogil
