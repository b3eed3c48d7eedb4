from pydrv.kernel import port, program, xsk
from tests.headers import evaluate


def test_constants_match_the_kernel_headers():
    prefixes = ("XDP_", "BPF_", "SO_", "SOL_", "AF_", "PACKET_", "ARPHRD_")
    expected = {
        name: value
        for module in (port, program, xsk)
        for name, value in vars(module).items()
        if name.startswith(prefixes) and isinstance(value, int)
    }
    for newer_than_debian_12 in ("XDP_USE_SG", "XDP_MAX_TX_SKB_BUDGET"):
        del expected[newer_than_debian_12]
    expected["SYS_bpf"] = program.SYS_BPF
    expected["offsetof(struct xdp_md, rx_queue_index)"] = program.RX_QUEUE_INDEX
    names = ["if_xdp", "bpf", "if_link", "if_packet", "if_arp"]
    headers = ["sys/socket.h", "sys/syscall.h", *(f"linux/{name}.h" for name in names)]
    assert evaluate(headers, expected) == expected
