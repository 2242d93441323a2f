# SPDX-License-Identifier: GPL-2.0
"""Topology files: what they may hold, as a subnet manager then sees it, and what is refused."""

import os
import re
import subprocess

from fabrics import cables, ibsim_examples
from harness import program
from manager import ADAPTER, ROUTER, SWITCH, TopologyCase
from test_switch import NODE_INFO, PORT_INFO, SWITCH_INFO, field

DISCOVERED = '''\
#
# Topology file: generated on Tue Jan  5 14:15:10 2027
#

Chassis 1 (guid 0x8f10400400e2e)

# Line Nodes
vendid=0x2c9
devid=0xd2f0
sysimgguid=0xb8599f0300000099\t\t# Chassis 1
switchguid=0xb8599f0300000010(b8599f0300000011)\t# Line 1 Chip 1
Switch\t41 "S-b8599f0300000010"\t\t# "MF0;leaf:MQM8700/U1" enhanced port 0 lid 7 lmc 0
[1][ext 6]\t"H-0002c90300000020"[1](2c90300000021) \t\t# "first HCA-1" lid 3 4xHDR
[2]\t"H-0002c90300000030"[2](2c9030000003f) \t\t# "计算 "б" ü" lid 300 2xHDR s=4 w=16 v=4
[3]\t"R-0002c90300000040"[1](2c90300000041) \t\t# "router" lid 9 1xDDR
[40]\t"S-0008f10400000050"[8]\t\t# "old" lid 8 4xFDR10

Non-Chassis Nodes
ibwarn: [12] mad_rpc: _do_madrpc failed

vendid=0x2c9
devid=0xc738
switchguid=0x8f10400000050(8f10400000050)
Switch\t8 "S-0008f10400000050"\t\t# old base port 0 lid 8 lmc 0
[8]\t"S-b8599f0300000010"[40][ext 2]\t\t# "MF0;leaf:MQM8700/U1" lid 7 4xFDR10

caguid=0x2c90300000020
Ca\t1 "H-0002c90300000020"\t\t# "first HCA-1"
[1](2c90300000021) \t"S-b8599f0300000010"[1]\t\t# lid 3 lmc 0 "MF0;leaf:MQM8700/U1" lid 7 4xHDR

vendid=0x1175
devid=0x7322
caguid=0x2c90300000030
Ca\t2 "H-0002c90300000030"\t\t# "计算 "б" ü"
[2](2c9030000003f) \t"S-b8599f0300000010"[2]\t\t# lid 300 lmc 0 "MF0;leaf:MQM8700/U1" lid 7 2xHDR

rtguid=0x2c90300000040
Rt\t1 "R-0002c90300000040"\t\t# "router"
[1](2c90300000041) \t"S-b8599f0300000010"[3]\t\t# lid 9 lmc 0 "MF0;leaf:MQM8700/U1" lid 7 1xDDR
'''
LEAF, FOREIGN = "MF0;leaf:MQM8700/U1", '计算 "б" ü'

SMALL = '''\
Switch 4 "s"
[1] "a"[1]
[2] "b"[1]

Hca 2 "a"
[1] "s"[1]

Hca 2 "b"
[1] "s"[2]
'''


class Reading(TopologyCase):
    def rate(self, node, port):
        """Return the active width, speed and extended speed."""
        info = self.manager.smp(node.path, PORT_INFO, port)
        return info[31], info[35] >> 4, info[62] >> 4

    def test_all_that_ibnetdiscover_prints(self):
        nodes = self.load(DISCOVERED)
        self.assertEqual(
            {name: (*node.info[2:4], field(node.info, 12, 8), field(node.info, 20, 8),
                    field(node.info, 37, 3), field(node.info, 30, 2),
                    field(self.manager.smp(node.path, PORT_INFO, 0), 16, 2))
             for name, node in nodes.items()},
            {LEAF: (SWITCH, 41, 0xb8599f0300000010, 0xb8599f0300000011, 0x2c9, 0xd2f0, 7),
             "old": (SWITCH, 8, 0x8f10400000050, 0x8f10400000050, 0x2c9, 0xc738, 8),
             FOREIGN: (ADAPTER, 2, 0x2c90300000030, 0x2c9030000003f, 0x1175, 0x7322, 300),
             "router": (ROUTER, 1, 0x2c90300000040, 0x2c90300000041, 0, 0x7322, 9)})
        leaf = nodes[LEAF]
        self.assertEqual([field(node.info, 4, 8) for node in (leaf, nodes["old"])],
                         [0xb8599f0300000099, 0x8f10400000050])
        self.assertEqual([self.manager.smp(node.path, SWITCH_INFO, 0)[16] & 8
                          for node in (leaf, nodes["old"])], [8, 0], "enhanced port 0")
        self.assertEqual([self.rate(leaf, port) for port in (1, 2, 3, 40)],
                         [(2, 4, 0), (16, 4, 4), (1, 2, 0), (2, 4, 0)])
        self.assertEqual([self.manager.smp(leaf.path, 0xff90, port)[15] for port in (2, 40)],
                         [0, 1], "FDR10")

    def picture(self, text):
        nodes = self.load(text)
        return self.manager.cables(), {
            name: (node.info, [self.manager.smp(node.path, PORT_INFO, port)
                               for port in (0, *node.links)]) for name, node in nodes.items()}

    def test_as_people_save_it(self):
        expected = self.picture(DISCOVERED)
        for name, text in {
            "Windows": "\ufeff" + DISCOVERED.replace("\n", "\r\n").rstrip(),
            "CR and no-break spaces": DISCOVERED.replace("\n", "\r").replace("\t", "\xa0"),
            "spaces": DISCOVERED.replace("\t", "  ").replace("\n", " \t\n  ").replace("[", " [ "),
            "comments": DISCOVERED.replace("\n", ' # a "note", w=1\n\n# [9] "x"[1]\n'),
            "letter case": DISCOVERED.replace("Switch", "SWITCH").replace("Ca\t", "hca\t"),
        }.items():
            with self.subTest(name):
                self.assertEqual(self.picture(text), expected)

    def test_every_example_of_ibsim(self):
        for name, text in ibsim_examples().items():
            with self.subTest(name):
                # The test's card is an adapter of its own, so that all the example's answer.
                text = text.replace('8 "Switch1"\n', '8 "Switch1"\n[8] "node0"[1]\n', 1)
                text = 'Hca 1 "node0"\n[1] "Switch1"[8]\n\n' + text
                self.load(text)
                self.assertEqual(self.manager.cables(), cables(text))

    def test_guids_count_on_as_in_ibsim(self):
        nodes = self.load(SMALL.replace('[2] "b"', '[3] "c"\n[4] "H-00000000000000e0"\n[2] "b"') +
                          'hcaguids=0x500\ncaguid+0x10\nCa 1 "c"\n[1] "s"[3]\n'
                          'Ca 1 "H-00000000000000e0"\n[1] "s"[4]\n')
        self.assertEqual([(field(node.info, 12, 8), field(node.info, 20, 8))
                          for node in map(nodes.get, ("s", "b", "c", "H-00000000000000e0"))],
                         [(0x200000, 0x200000), (0x100003, 0x100004), (0x510, 0x511), (0xe0, 0xe1)])

    def test_rates_by_ibsims_settings(self):
        ends = "w=1", "w=4 s=1", "w=12 e=2", ""
        nodes = self.load('Ca 1 "a"\n[1] "s"[5]\nSwitch 5 "s"\n[5] "a"\n' +
                          "".join(f'[{i}] "t"[{i}] {text}\n' for i, text in enumerate(ends, 1)) +
                          'Switch 4 "t"\n[1] "s"[1]\n[2] "s"[2]\n[3] "s"[3]\nspeed=2\n[4] "s"[4]\n')
        self.assertEqual([self.rate(nodes["t"], port) for port in (1, 2, 3, 4)],
                         [(1, 4, 0), (2, 1, 0), (8, 4, 2), (2, 2, 0)])

    def test_a_rate_in_a_comment_is_ibnetdiscovers_alone_and_yields_to_a_setting(self):
        ends = {"# fixed; was lid 12 1xSDR": (2, 4, 0), "# valid 2027 3x checked": (2, 4, 0),
                'w=1 # "t" lid 9 4xDDR': (1, 2, 0), 's=1 # "t" lid 9 4xHDR': (2, 1, 0)}
        nodes = self.load('Ca 1 "a"\n[1] "s"[5]\nSwitch 5 "s"\n[5] "a"\n' +
                          "".join(f'[{i}] "t"[{i}] {text}\n' for i, text in enumerate(ends, 1)) +
                          'Switch 4 "t"\n' + "".join(f'[{i}] "s"[{i}]\n' for i in (1, 2, 3, 4)))
        self.assertEqual([self.rate(nodes["t"], port) for port in (1, 2, 3, 4)], [*ends.values()])

    def test_includes_modules_and_aliases(self):
        self.save('Switch 2 "s"\n@[1] "up"\n[2] "h"[1]\nHca 1 "h"\n[1] "s"[2]\n', "rack")
        self.load('Hca 1 "a"\n[1] "top"[3]\nSwitch 3 "top"\n[1] "x@up"\n[2] "y@up"\n[3] "a"\n'
                  'module="x"\ninclude "rack"\nmodule="y"\ninclude "rack"\ndo Start network\n')
        self.assertEqual({cable for cable in self.manager.cables() if cable[0] < cable[2]},
                         {("node0", 1, "top", 3), ("top", 1, "x#s", 1), ("top", 2, "y#s", 1),
                          ("x#h", 1, "x#s", 2), ("y#h", 1, "y#s", 2)})

    def test_a_long_description_is_cut_between_characters(self):
        self.assertIn("计" * 21, self.load(SMALL.replace('2 "b"', f'2 "b" # "{"计" * 30}"')))

    def test_the_widest_switch(self):
        nodes = self.load(SMALL.replace("4", "254").replace("[2]", "[254]"))
        self.assertEqual(self.manager.smp(nodes["b"].path, NODE_INFO, 0)[36], 1)
        self.assertEqual(nodes["b"].path, (1, 254))


class Refusals(TopologyCase):
    def check(self, file, *words):
        return subprocess.run([program(), "--check-topology", file, *words], capture_output=True,
                              text=True, errors="replace")

    def refused(self, file, cause, *words):
        done = self.check(file, *words)
        self.assertEqual((done.returncode, done.stdout, done.stderr.count("\n")), (2, "", 1))
        self.assertRegex(done.stderr, re.escape(cause).replace("…", ".*"))

    def test_a_good_file_is_counted(self):
        self.assertEqual(self.check(self.save(DISCOVERED), "pci", "pci").stdout.split("\n"),
                         ["switches 2", "adapters 2", "routers 1", "ports 53", "cables 4", ""])

    def test_each_fault_has_its_line_and_cause(self):
        for old, new, cause in (
                ('"s"[2]', '"s"[3]', "line 3: the link's ends disagree: line 9 cables \"b\"[1] to"),
                ('[1] "s"[2]', "", "line 3: the link's ends disagree: \"b\", on line 8, lists no"),
                ('"b"[1]', '"b"[1](77)\n[3] "c"[1](78)\nHca 1 "c"\n[1](79) "s"[3]',
                 "line 4: the link's ends disagree: line 6 gives…79, not…78"),
                ('"b"[1]', '"c"[1]', 'line 3: there is no node "c"'),
                ('"b"[1]', '"b"[3]', 'line 3: "b" has no port 3; line 8 gives it 2'),
                ('"b"[1]', '"s"[2]', "line 3: the port is cabled to itself"),
                ('[2] "b"', '[5] "b"', 'line 3: "s" has no port 5'),
                ('[2] "b"', '[1] "b"', "line 3: port 1 of \"s\" is listed twice, first on line 2"),
                ('[2] "b"', '[0] "b"', "line 3: the port's number must be from 1 to 254, not 0"),
                ("\nHca", "\ncaguid=0x50\nHca", "line 9: GUID…50 is used twice…on line 5"),
                ("\nHca", "\ncaguid=0x200000\nHca", "line 5: GUID…200000 is used twice…line 1"),
                ('[1] "s"', '[1](77) "s"', "line 9: GUID…77 is used twice…\"a\" on line 6"),
                ('[1] "s"[2]', '[1](100000) "s"[2]', "line 9: GUID…is used twice…on line 5"),
                ("\nHca", "\ncaguid=0\nHca", "line 5: 0 cannot be a GUID"),
                ("\nHca", "\ncaguid=0x11112222333344445\nHca", "line 5: expected a GUID"),
                ('2 "b"', '2 "a"', 'line 8: the name "a" is used twice, first on line 5'),
                ('2 "b"', "2 b", "line 8: expected the node's name in double quotes, not 'b'"),
                ('2 "b"', '2 "b', "line 8: the node's name lacks its closing quote"),
                ("Switch 4", "Switch 255", "line 1: the number of ports must be from 1 to 254"),
                ("Switch 4", "Swtich 4", "line 1: expected Switch, Ca, Hca, Rt"),
                ('Switch 4 "s"', "", "line 2: a port must follow"),
                ('"a"[1]', '"a"[1', "line 2: expected ']', but the line ends"),
                ('"a"[1]', '"a"[1] fast', "line 2: expected the end of the line"),
                ('"a"[1]', '"a"[1] w=0', "line 2: the width must be from 1"),
                ('"a"[1]', '"a"[1] # "a" lid 1 3xQDR', "line 2: a link is 1x, 2x"),
                ('"a"[1]', '"a"[1] # "a" lid 1 4xABC', "line 2: expected SDR"),
                ("\n\n", '\ndo Unlink "a"\n', "line 4: ibsim's console command"),
                ("\n\n", '\ninclude "absent"\n', "line 4: cannot open…absent: No such file"),
                ("Switch", 'include "net"\nSwitch', "line 1: includes may nest only 8 deep"),
                ("\n\n", f"\n#{'x' * 4096}\n", "line 4: the line is longer than 4096 bytes"),
                (SMALL, "# nothing\n", "there is no Switch, Ca, Hca or Rt in it")):
            for end in "\n", "\r\n":
                with self.subTest(cause, end=end):
                    self.refused(self.save(SMALL.replace(old, new).replace("\n", end)), cause)

    def test_what_is_no_text_file(self):
        self.refused(self.save(SMALL.encode("utf-16")), "line 1: a NUL byte; save…as UTF-8")
        self.refused(str(self.folder), "Is a directory")
        self.refused(str(self.folder / "absent"), "No such file")

    def test_a_file_that_is_cut_short_anywhere_never_crashes(self):
        data = DISCOVERED.encode()
        statuses = {self.check(self.save(data[:length])).returncode
                    for length in range(0, len(data), 7)}
        self.assertLessEqual(statuses, {0, 2})

    def test_the_limits(self):
        def switches(count, ports):
            return self.save("".join(f'Switch {ports} "{i}"\n' for i in range(count)))

        self.assertEqual(self.check(switches(2048, 128)).returncode, 0)
        self.refused(switches(2049, 128), "line 2049: a fabric may have at most 262144 ports")
        self.refused(switches(49152, 1), "line 49152: a subnet has only 49151 LIDs")
        os.truncate(file := self.save(SMALL), (64 << 20) + 1)
        self.refused(file, "at most 64 MiB")

    def test_adapters_that_cannot_be_guests(self):
        both = SMALL.replace('[2] "b"', '[3] "a"[2]\n[2] "b"').replace(
            '[1] "s"[1]', '[1] "s"[1]\n[2] "s"[3]')
        for text, words, cause in (
                (SMALL, "pci pci pci", "cards need 3 adapters, and it has 2"),
                (SMALL, "--cards 2 pci pci", "cards need 4 adapters"),
                (SMALL, "pci none", "every node is pci"),
                (SMALL, "--switch pci", "cannot go with --switch"),
                (both, "--cards 2 pci", 'line 6: "a" has two cables, so…needs --ports 2'),
                (both.replace('[1] "s"[2]', '[1](100001) "s"[2]').replace('[1] "s"[1]',
                                                                          '[1](99) "s"[1]'),
                 "pci", "line 11: GUID…100001 is used twice…a guest's ports count up"),
                ('Hca 1 "z"\n' + SMALL, "pci", 'line 1: "z" has 0 cables'),
                (SMALL + 'Hca 1 "c"\n[1] "t"\nSwitch 1 "t"\n[1] "c"\n', "pci pci pci",
                 'line 11: "c"[1] is a guest\'s, but no path leads to it')):
            with self.subTest(cause):
                self.refused(self.save(text), cause, *words.split())
