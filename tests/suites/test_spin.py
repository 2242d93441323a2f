# SPDX-License-Identifier: GPL-2.0
"""Has Spin search the models of tests/spin: whole, and with each essential step taken out."""

import re
import subprocess
import tempfile
import unittest

from lab.host import PROJECT, run

MODELS = PROJECT / "tests" / "spin"
MAX_DEPTH = 10_000


class Model:
    """`steps` gives, for each NO_ macro of the model, the properties of which one must break."""

    seconds = 20
    # A design aid: no change to the driver can fail it.
    long = True

    def search(self, *macros, optimize="-O0"):
        with tempfile.TemporaryDirectory() as folder:
            run(["spin", *(f"-D{macro}" for macro in macros), "-a", MODELS / self.file], folder)
            run(["gcc", optimize, "-w", "-DSAFETY", "-DNOFAIR", "-o", "pan", "pan.c"], folder)
            return subprocess.run(["./pan", "-n", f"-m{MAX_DEPTH}", "-w22"], cwd=folder, text=True,
                                  stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout

    def holds(self, *macros):
        output = self.search(*macros, optimize="-O1")
        self.assertRegex(output, r"errors: 0\n")
        self.assertNotRegex(output, "too small|not completed|out of memory")
        states = int(float(re.search(r"(\S+) states, stored", output)[1]))
        self.assertGreater(states, 10_000)
        print(self.file, *macros, f"holds in {states} states")

    def test_every_property_holds(self):
        self.holds()

    def test_the_check_fails_without_each_step(self):
        self.assertEqual(set(re.findall(r"\bNO_(\w+)", (MODELS / self.file).read_text())),
                         set(self.steps))
        for step, properties in self.steps.items():
            with self.subTest(step):
                self.assertRegex(self.search(f"NO_{step}"), rf"assertion violated ({properties}) ")


class AckHandOver(Model, unittest.TestCase):
    file = "ack.pml"
    steps = dict(
        LOOK_AT_TICKET="in_order", TICKET_BEFORE_RELEASE="in_order",
        WORD_BEFORE_RING="in_order", KEEPING_TO_THE_RING="in_order", SCHEDULE="all_sent",
        SUPERSEDES_IN_BATCH="all_sent", SUPERSEDES_IN_WORD="all_sent", SERIAL="all_sent",
        COMPARE_BEFORE_CLEARING="all_sent", SECOND_LOOK_FOR_ROOM="all_sent", ACK_FIRST="all_sent",
        SKIPPING_THE_ENTRY="all_sent",
        # A response that overtakes another also has the send side pass over that one.
        **dict.fromkeys(("LOOK_AT_RESPONSES", "IDLE_BEFORE_RESPONDING"), "in_order|all_sent"))


class Owner(Model, unittest.TestCase):
    file = "owner.pml"
    seconds = 120
    steps = dict(
        OWNER_BIT="one_owner", WAIT_FOR_FORWARDED="in_order", SECOND_LOOK_AT_OWNER="in_order",
        **dict.fromkeys(("LOOK_AT_AGAIN", "AGAIN_WHILE_BUSY", "COMPLETE_BEFORE_CLAIMING",
                         "KICK_FOR_CALL"), "all_served"),
        **dict.fromkeys(("STOP_TIMER", "UNLINK", "SYNCHRONIZE", "REFERENCE", "WAIT_FOR_USERS"),
                        "alive"),
        **dict.fromkeys(("CALL", "CHECK_OF_OWNER", "SEND_LOCK", "CANCEL_FLUSH", "KILL_TASKLET",
                         "LOOK_AT_STATE_IN_OWNER", "LOOK_AT_STATE_IN_TASKLET"), "exclusive|alive"))


class Turns(Model, unittest.TestCase):
    file = "turn.pml"
    steps = dict(
        LOOK_AT_WAITERS="fair",
        **dict.fromkeys(("RETURN_OF_PROMISE", "PASSING_ON", "SECOND_LOOK", "ADVANCE"), "all_sent"))


class LargerModels(unittest.TestCase):
    seconds = 200
    long = True
    search, holds = Model.search, Model.holds

    def test_the_hand_over_with_four_requests(self):
        self.file = "ack.pml"
        self.holds("REQUESTS=4")

    def test_the_turns_with_five_packets(self):
        self.file = "turn.pml"
        self.holds("PACKETS=5")
