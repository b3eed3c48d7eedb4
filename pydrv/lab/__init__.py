"""The lab: a QEMU guest with a real kernel, an IOMMU and four ports, for machines with no NIC."""
