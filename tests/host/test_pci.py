import pytest

from pydrv.errors import UsageError
from pydrv.host.pci import find_device, network_devices


@pytest.fixture
def ports(machine):
    machine.add("0000:03:00.0", interface="enp3s0f0", group=12, numa_node=1)
    machine.add("0000:af:00.1", "vfio-pci", group=13)
    machine.add("10001:8a:00.0", None, group=None)
    machine.add("0000:00:1c.0", "pcieport", kind="0x060400")
    machine.folder("sys/class/net/bond7")
    return machine


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("03:00.0", "0000:03:00.0"),
        ("0000:03:00.0", "0000:03:00.0"),
        ("3:0.0", "0000:03:00.0"),
        (" 03:00.0\n", "0000:03:00.0"),
        ("AF:00.1", "0000:af:00.1"),
        ("10001:8a:00.0", "10001:8a:00.0"),
        ("8A:00.0", "10001:8a:00.0"),
        ("enp3s0f0", "0000:03:00.0"),
    ],
)
def test_spellings(ports, text, address):
    assert find_device(text).address == address


@pytest.mark.parametrize(
    "text", ["03:00", "03:00.8", "03:20.0", "0000:03:00:0", "", "enp3s0f1", "*", "..", "٠٣:00.0"]
)
def test_a_mistyped_name_is_refused_with_the_right_forms(ports, text):
    with pytest.raises(UsageError, match=r"neither a PCI address, such as 03:00\.0.*pydrv list"):
        find_device(text)


@pytest.mark.parametrize("text", ["04:00.0", "0001:03:00.0", "0000:8a:00.0"])
def test_an_empty_slot_is_named(ports, text):
    with pytest.raises(UsageError, match=f"no PCI device at {text}"):
        find_device(text)


def test_a_short_form_in_two_domains_lists_both(ports):
    ports.add("0001:03:00.0")
    with pytest.raises(UsageError, match=r"0000:03:00\.0 or 0001:03:00\.0"):
        find_device("03:00.0")


def test_a_virtual_interface_is_sent_to_xdp(ports):
    with pytest.raises(UsageError, match="xdp:bond7"):
        find_device("bond7")


def test_the_view_of_each_port(ports):
    assert [
        (port.address, port.device_id, port.driver, port.interfaces, port.group, port.numa_node)
        for port in network_devices()
    ] == [
        ("0000:03:00.0", 0x10FB, "ixgbe", ["enp3s0f0"], 12, 1),
        ("0000:af:00.1", 0x10FB, "vfio-pci", [], 13, None),
        ("10001:8a:00.0", 0x10FB, None, [], None, None),
    ]
