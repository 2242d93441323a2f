# SPDX-License-Identifier: GPL-2.0
"""What the owner of a card sees and sets: cables, the LED, the link's log, counters and boards."""

import re

from lab.host import PROJECT
from lab.options import Options

from .base import TRAFFIC
from .test_bringup import EMPHASIS_TABLES, PIN_CONTROL, OneCardCase, cable

DEVICE = "/sys/class/infiniband/ipath0"
CABLE = f"{DEVICE}/ports/1/cable"
COPPER, OPTICAL = 10, 0
YELLOW, GREEN = 1, 2


class Owner(OneCardCase):
    options = Options(nodes=1, ports=2, ipoib=False)
    seconds = 50

    def become(self, spec):
        self.lab.control(f"silicon {spec}")
        self.addCleanup(self.lab.control, "silicon usual")

    def cable_files(self):
        return dict(re.findall(r"(\w+):(.*)", self.lab.run(f"cd {CABLE}; grep -s '' *").stdout))

    def insert(self, module, part):
        self.lab.control(f"module {module}")
        self.wait_until(lambda: self.cable_files().get("part_number") == part, "it had been read")

    def refusal(self, command):
        job = self.lab.run(command)
        self.assertNotEqual(job.status, 0, job)
        return job.stderr

    def emphasis(self):
        return [self.registers(0)[EMPHASIS_TABLES + 128 * speed] for speed in range(3)]

    def test_a_cable_says_what_it_is_and_its_loss_can_be_overridden(self):
        self.insert("paged " + cable(COPPER, (9, 9), part="NINE", metres=3, serial=b"A\n1"), "NINE")
        self.assertEqual(self.cable_files(), dict(
            vendor="MODEL", part_number="NINE", serial_number=r"A\n1", length="3",
            loss_2500mhz="9", loss_5000mhz="9", loss_override="auto"))
        for_nine = self.emphasis()

        self.sh(f"echo 14 >{CABLE}/loss_override")
        for_fourteen = self.emphasis()
        self.assertNotEqual(for_fourteen, for_nine)
        for text, cause in ("1", "out of range"), ("17", "out of range"), ("9 dB", "Invalid"):
            self.assertIn(cause, self.refusal(f"/bin/echo '{text}' >{CABLE}/loss_override"))

        self.insert("flat " + cable(OPTICAL, (66, 104), part="FIBRE"), "FIBRE")
        self.assertEqual((self.cable_files()["loss_override"], self.emphasis()),
                         ("14", for_fourteen))
        self.assertIn("No data", self.refusal(f"cat {CABLE}/loss_5000mhz"))
        self.sh(f"echo 9 >{CABLE}/loss_override")
        self.assertEqual(self.emphasis(), for_nine)
        self.sh(f"echo auto >{CABLE}/loss_override")
        self.assertNotIn(self.emphasis(), (for_nine, for_fourteen))

        self.lab.control("module remove")
        self.assertIn("No such device", self.refusal(f"cat {CABLE}/vendor"))
        self.lab.control("module silent")
        self.assertIn("No data", self.refusal(f"cat {CABLE}/vendor"))

    def test_a_wedged_module_is_reset_and_read_again(self):
        self.become("wedged-module")
        self.insert("flat " + cable(COPPER, (3, 4), part="LATE"), "LATE")

    def test_the_serial_number_and_the_led(self):
        self.assertEqual(self.sh(f"cat {DEVICE}/serial"), "MODEL0000\n")
        for brightness, lights in (1, YELLOW), (0, YELLOW | GREEN):
            self.sh(f"echo {brightness} "
                    ">/sys/class/leds/ipath-0011750000100000:yellow:indicator/brightness")
            self.wait_until(lambda: self.registers(0)[PIN_CONTROL] & 15 == 12 | lights,
                            f"the first port's lights were {lights}")

    def test_the_manual_has_every_file(self):
        documented = "".join(file.read_text() for file in PROJECT.glob("Documentation/ABI/*/*"))
        for name in self.sh(f"cd {DEVICE}; for folder in {CABLE} hw_counters ports/1/hw_counters; "
                            "do ls -I lifespan $folder; done").split():
            self.assertRegex(documented, rf"(/|``){name}\b")

    def test_the_chip_counts_a_damaged_packet(self):
        with self.growth(self.driver_counters, 0) as moved:
            self.lab.control("@:2 hit corrupt any 3")
            self.works()
        self.assertEqual((moved["icrc_errors"], moved["context_overflows"]), (1, 0))
        self.assertGreater(int(self.sh(f"cat {DEVICE}/hw_counters/interrupts")), 0)

    def retrain(self, speeds):
        """opensm would enable all speeds again."""
        self.sh("dmesg --clear")
        with self.opensm_paused():
            self.sh(f"ibportstate -t 20000 -D 0 1 speed {speeds}")
            self.sh("ibportstate -t 20000 -D 0 1 reset")
            self.wait_until(lambda: "port 1: link up" in self.sh(["dmesg"]), "the link was back")
        self.wait_for_links()
        return re.findall(r"(?m)^<(\d)>.* port 1: (link .*)", self.sh(["dmesg", "--raw"]))

    def test_a_bounce_is_logged_and_counted_but_its_noise_is_not(self):
        def counts(_):
            return {name: int(self.state(0, f"counters/{name}"))
                    for name in ("symbol_error", "port_rcv_errors", "link_downed")}

        self.become("noisy-training,own-drops-uncounted")
        with self.growth(counts, 0) as moved:
            self.assertEqual(self.retrain(3), [
                ("6", "link down"), ("4", "link up, 4X DDR, which is below 4X QDR"),
                ("6", "link active")])
            # A path of 10 Gb/s has each packet take twice as long as this link does.
            with self.growth(self.lab.counters, 0) as chip:
                words = ["ib_write_bw", "-F", "-s", "4096", "-n", "100", "--qp-timeout=20",
                         "--rate_limit=10", "--rate_units=g", "--rate_limit_type=HW"]
                server = self.lab.start([*words, "-i", "2"])
                self.sh(["ipath-listening"])
                self.succeed([server, self.lab.start([*words, "node0"])])
            self.assertIn(("6", "link up, 4X QDR"), self.retrain(7))
        self.assertEqual(moved, dict(symbol_error=0, port_rcv_errors=0, link_downed=2))
        self.assertAlmostEqual(chip["rate_delay"] / (100 * 4096 / 8), 2, delta=0.1)

    def test_the_other_boards_with_cages(self):
        self.addCleanup(self.reload)
        self.addCleanup(self.lab.control, "board mend")
        for board, name in (8, "QME7362"), (9, "FLR-QSFP"), (15, "QLE7342-TEST"):
            self.lab.control(f"board revision {board << 32 | 0x02010602}")
            self.reload()
            self.assertEqual(self.sh(f"cat {DEVICE}/hca_type; ls {DEVICE}/ports").split(),
                             [name, "1", "2"])
        self.works()

    def test_a_host_that_delivers_no_message_gets_intx(self):
        self.addCleanup(self.reload)
        self.become("dead-msix")
        self.assertIn("falling back to INTx", self.reload())
        line, = self.vectors()
        self.assertIn("IO-APIC", line)
        self.works()

    def test_a_packet_without_credit_does_not_outlast_its_link(self):
        self.become("sticky-fifo")
        words = [TRAFFIC, "--type", "uc", "--ops", "write", "--size", "8", "--messages", "1"]
        self.lab.control("credits hold")
        with self.opensm_paused():
            sent = self.driver_counters(0)["pio_bytes"]
            jobs = [self.lab.start([*words, "--port", "2"]),
                    self.lab.start([*words, "--port", "1", "node0"])]
            self.wait_until(lambda: self.driver_counters(0)["pio_bytes"] > sent, "it was posted")
        self.lab.control("cable pull")
        self.wait_until(lambda: "DOWN" in self.state(0), "the link dropped")
        for job in jobs:
            job.kill()
        self.lab.control("trace on")
        self.lab.control("credits release")
        self.lab.control("cable plug")
        self.wait_for_links()
        self.assertEqual(self.lab.control("trace show"), [])
