# SPDX-License-Identifier: GPL-2.0
obj-$(CONFIG_INFINIBAND_IPATH_VERBS_TEST) += ipath_verbs_test.o
ipath_verbs_test-y := cases.o cq_cases.o rig.o
obj-$(CONFIG_INFINIBAND_IPATH_VERBS_TEST) += ipath_pci_test.o
