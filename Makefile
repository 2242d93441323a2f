# SPDX-License-Identifier: GPL-2.0
#
# The first half is read by kbuild, in a kernel tree or out of it. The second
# half holds the targets that people type.

ifneq ($(KERNELRELEASE),)

include $(dir $(lastword $(MAKEFILE_LIST)))compat/Makefile

obj-$(CONFIG_INFINIBAND_IPATH) += ib_ipath.o

# Headers are named from the top of the driver, in the tests' modules too.
subdir-ccflags-y += -I$(src)

ib_ipath-y := ipath_driver.o
ib_ipath-y += $(addprefix verbs/,ah.o cq.o device.o modify.o mr.o post.o qp.o ring.o srq.o \
	sysfs.o)
ib_ipath-y += $(addprefix mad/,cca.o diag.o diag_report.o mad.o pma.o screen.o sma.o \
	sma_port.o trap.o)
ib_ipath-y += ipath_cq.o ipath_egress.o ipath_keys.o ipath_qp.o ipath_rc.o ipath_rc_ack.o \
	ipath_rc_completer.o ipath_rc_requester.o ipath_rc_responder.o ipath_rc_response.o \
	ipath_rq.o ipath_ruc.o ipath_send_loop.o ipath_sq.o ipath_uc.o ipath_ud.o mad_rmpp.o
ib_ipath-y += $(addprefix port/,congestion.o context.o mcast.o packet.o peer.o port.o rx.o \
	stats.o turn.o)
ib_ipath-y += trace/trace.o
ib_ipath-y += chip/counters.o chip/health.o chip/init.o chip/irq.o chip/pcie.o chip/pio.o \
	chip/receive.o chip/sdma.o chip/sdma_engine.o
ib_ipath-y += chip/eeprom.o chip/gpio.o chip/i2c.o chip/link.o chip/qsfp.o chip/serdes.o \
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
