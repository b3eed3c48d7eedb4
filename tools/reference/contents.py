"""Which names are public, and in which section of the page each one stands."""

import inspect
from functools import cache
from pkgutil import resolve_name

PUBLIC_MODULES = ("sim.", "captures.", "apps.")
PACKET = "packet"  # A handler's first argument, which exists only in compiled code.

# Each section has a title, the page that introduces it, and its names within `pydrv`.
SECTIONS = [
    (
        "Ports",
        "api.md#ports",
        "open open_together Port nic.port.NicPort Link Counters xsk.reports.QueueCounters",
    ),
    ("UMEMs and sockets", "api.md#the-umem", "Umem Socket poll Totals Statistics"),
    ("Batches and flows", "packets.md", "Batch address Flow packets.flows.Flows"),
    ("Ring level", "api.md#rings", "Producer Consumer XDP_DESC XDP_PKT_CONTD"),
    ("Forwarding", "api.md#run", "run Forwarder Service"),
    (
        "Handlers",
        "handlers.md",
        f"handler {PACKET} Handler packets.handlers.BatchHandler packets.faults.HandlerFault "
        "swap_macs drop",
    ),
    ("Tables", "tables.md", "Lpm Acl Rule FlowTable Meter"),
    ("Errors", "api.md#errors", "Error UsageError SetupError DeviceError LinkError ClosedError"),
    ("Taps", "tap.md", "tap.TapPort"),
    ("Capture files", "captures.md", "captures.Reader captures.Writer captures.Block"),
    (
        "The software NIC",
        "software-nic.md",
        "sim.inject sim.offer sim.repeat sim.drain sim.discard sim.cable sim.unplug sim.plug "
        "sim.SoftwareNic sim.faults.Faults sim.CHIPS sim.RULES sim.RuleError",
    ),
    (
        "Watching a driver",
        "watching.md",
        "trace watch.recording.Trace watch.events.Event rings watch.pictures.Picture ring_steps "
        "watch.pictures.RingSteps nic.access.Register",
    ),
    ("Devices", "course/README.md", "ports.drive device.Device _fast.base.bar.Bar"),
    (
        "The commands as functions",
        "commands.md",
        "apps.generate.generate apps.generate.search apps.testbed.Testbed apps.frames.UdpFlow "
        "apps.generate.Generated apps.generate.Arrivals "
        "apps.replay.replay apps.replay.Replayed apps.capture.capture apps.capture.Captured "
        "apps.xdpsock.xdpsock apps.xdpsock.Benchmark apps.xdpsock.Sample apps.xdpsock.SocketSample "
        "apps.compare.compare apps.compare.Plan apps.compare.Report apps.compare.plan.Result "
        "apps.compare.plan.Missing "
        "apps.rfc2544.benchmark apps.rfc2544.Plan apps.rfc2544.PortTester apps.rfc2544.Report "
        "apps.rfc2544.Row apps.searching.Trial "
        "apps.doctor.examine apps.doctor.Report host.findings.Finding "
        "host.pci.find_device host.pci.PciDevice host.binding.bind host.binding.restoring "
        "specs.largest_mtu",
    ),
    ("The version", "install.md", "__version__"),
]

NAMES = [name for _, _, names in SECTIONS for name in names.split() if name != PACKET]

# A value does not know which module defines it.
HOMES = {
    "XDP_DESC": "pydrv._fast.xsk.ring",
    "XDP_PKT_CONTD": "pydrv._fast.xsk.ring",
    "swap_macs": "pydrv._fast.loops.handling",
    "drop": "pydrv._fast.loops.handling",
    "sim.CHIPS": "pydrv.sim.chips",
    "sim.RULES": "pydrv.sim.rules",
    "__version__": "pydrv",
}

# The reading path has no room for long docstrings, so these go on in a file beside it.
CONTINUED_IN = {"open": "pydrv.specs", "Port.socket": "pydrv.xsk.sizes.RingSizes"}

# Members that have no underscore only because other parts of pydrv use them.
INTERNAL = {
    "Port": "state error lock statistics close_socket disown frame_limit",
    "Umem": "area memory",
    "Socket": "backend rings look join_pool pump pump_to_send retire drain_step reclaim",
    "Forwarder": "change_dumps guards spin",
    "Service": "disown",
    "packets.handlers.BatchHandler": "drops sites stages steers tells_time",
    "Lpm": "address",
    "Acl": "address",
    "FlowTable": "address",
    "Meter": "address",
    "Error": "afresh",
    "tap.TapPort": "fd link counters statistics mode zero_copy warnings listen_for_good",
    "captures.Writer": "write_records",
    "captures.Block": "check",
    "sim.SoftwareNic": "mac core engine wire probes tell peer reported_unrecorded "
    "rx_file tx_file check_open rings",
    "sim.faults.Faults": "on_change",
    "device.Device": "ticker",
    "_fast.base.bar.Bar": "memory",
    "watch.events.Event": "reads as_dict",
    "apps.generate.Generated": "as_trial",
    "apps.frames.UdpFlow": "version payload_offset ethernet_header frame",
    "apps.xdpsock.Benchmark": "packet mtu_on",
    "apps.compare.Plan": "cases",
    "apps.rfc2544.Plan": "seconds",
    "apps.searching.Trial": "fell_short",
}

# Classes of which all members are internal, except these.
MOSTLY_INTERNAL = {
    "nic.port.NicPort": "device",
    "host.pci.PciDevice": "address driver interfaces group",
    "apps.testbed.Testbed": "",
    "apps.rfc2544.PortTester": "",
}

# Classes that a program makes itself. It gets the others from calls.
MADE_BY_USERS = {
    *("Umem", "Flow", "Forwarder", "Service", "Handler", "Lpm", "Acl", "Rule", "FlowTable"),
    *("Meter", "Reader", "Writer", "SoftwareNic", "Benchmark", "Plan", "PortTester", "Testbed"),
    "UdpFlow",
}

# Classes that satisfy a protocol without deriving from it.
PROTOCOLS = {"sim.SoftwareNic": "device.Device"}


@cache
def listed() -> dict[type, str]:
    """The classes that have an entry, with their names."""
    return {thing: name for name in NAMES if inspect.isclass(thing := resolve(name))}


def resolve(name: str) -> object:
    return resolve_name(f"pydrv.{name}")
