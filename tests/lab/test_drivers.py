"""pydrv's drivers over real VFIO: on QEMU's igb, and on the software 82599."""


def in_guest(lab, *scenarios):
    """Starting Python is slow there, so one process runs several of driver_scenarios.py."""
    lab.run(["python", "-m", "tests.lab.driver_scenarios", *scenarios])


def test_flows_land_where_toeplitz_says_and_the_selftest_passes(lab):
    in_guest(lab, "flows_land_where_toeplitz_says", "selftest_passes")


def test_a_port_outlives_a_fork_and_a_reset_and_yields_to_an_unbind(lab):
    in_guest(lab, "child_leaves_the_port_alone", "traffic_survives_a_reset", "unbind_is_obeyed")


def test_twenty_kills_under_traffic_leave_the_ports_usable(lab):
    in_guest(lab, "kills_under_traffic")


def test_two_hundred_rounds_under_link_flaps_leak_nothing(ixgbe):
    in_guest(ixgbe, "rounds_under_link_flaps")
