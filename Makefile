# SPDX-License-Identifier: GPL-2.0
#
# The first half is read by kbuild, in a kernel tree or out of it. The second
# half holds the targets that people type.

ifneq ($(KERNELRELEASE),)

include $(dir $(lastword $(MAKEFILE_LIST)))compat/Makefile

obj-$(CONFIG_INFINIBAND_IPATH) += ib_ipath.o

# For the tracepoints' headers.
ccflags-y += -I$(src)

ib_ipath-y := ipath_driver.o ipath_port.o ipath_stats.o ipath_sysfs.o ipath_trace.o ipath_verbs.o
ib_ipath-y += ipath_cq.o ipath_keys.o ipath_mcast.o ipath_mr.o ipath_path.o ipath_qp.o \
	ipath_qp_state.o ipath_ring.o ipath_rq.o ipath_rq_watch.o ipath_sq.o ipath_srq.o
ib_ipath-y += ipath_congestion.o ipath_packet.o ipath_rc.o ipath_rc_ack.o ipath_rc_recovery.o \
	ipath_rc_requester.o ipath_rc_responder.o ipath_ruc.o ipath_uc.o ipath_ud.o
ib_ipath-y += ipath_context.o ipath_peer.o ipath_rx.o ipath_send.o ipath_turn.o ipath_tx.o
ib_ipath-y += ipath_cca.o ipath_mad.o ipath_mad_screen.o ipath_pma.o ipath_sma.o \
	ipath_sma_port.o ipath_trap.o
ib_ipath-y += ipath_diag.o ipath_diag_report.o mad_rmpp.o
ib_ipath-y += chip/counters.o chip/health.o chip/init.o chip/irq.o chip/pcie.o chip/pio.o \
	chip/receive.o chip/sdma.o chip/sdma_engine.o
ib_ipath-y += chip/eeprom.o chip/i2c.o chip/link.o chip/pins.o chip/qsfp.o chip/serdes.o \
	chip/training.o chip/tuning.o

obj-$(CONFIG_INFINIBAND_IPATH_KUNIT_TEST) += tests/kunit/
obj-$(CONFIG_INFINIBAND_IPATH_VERBS_TEST) += tests/kernel/

else

KDIR ?= /lib/modules/$(shell uname -r)/build

.PHONY: module setup demo bench lint test test-debug test-long coverage clean
.PHONY: deb in-tree install install-driver install-tools uninstall

module:
	$(MAKE) -C $(KDIR) M=$(CURDIR) CONFIG_INFINIBAND_IPATH=m modules

setup:
	@tools/host-setup

demo:
	@tools/demo

bench:
	@tools/bench

lint:
	@tools/lint

# tests/run installs the rest of what a tier needs, but it needs Python itself.
test:
	@tools/host-setup --test
	@tests/run --tier stock --jobs 3

test-debug:
	@tools/host-setup --debug
	@tests/run --tier debug

test-long:
	@tools/host-setup --long
	@tests/run --long

coverage:
	@tools/coverage

deb:
	@tools/make-deb

in-tree:
	@tools/in-tree "$(KSRC)"

install install-driver install-tools uninstall:
	@$(MAKE) --no-print-directory -f packaging/Makefile $@

clean:
	rm -rf build
	if [ -d $(KDIR) ]; then $(MAKE) -C $(KDIR) M=$(CURDIR) clean; fi

endif
