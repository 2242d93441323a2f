# SPDX-License-Identifier: GPL-2.0
#
# Installs the project's files; run from the top folder. Documentation/install.rst lists them.

PREFIX ?= /usr/local
# DKMS looks nowhere else, whatever the prefix.
DKMSDIR ?= /usr/src
UDEVDIR ?= $(PREFIX)/lib/udev/rules.d
MODPROBEDIR ?= $(PREFIX)/lib/modprobe.d

version := $(shell sed -n 's/^PACKAGE_VERSION="\(.*\)"/\1/p' packaging/dkms.conf)
prefix := $(DESTDIR)$(PREFIX)
source := $(DESTDIR)$(DKMSDIR)/ib-ipath-$(version)
lab := $(prefix)/share/ipath-lab
rule := $(DESTDIR)$(UDEVDIR)/76-ib-ipath.rules
order := $(DESTDIR)$(MODPROBEDIR)/ib-ipath.conf

c_files = $(filter-out %.mod.c,$(wildcard $(addsuffix /Makefile,$(1)) $(addsuffix /*.[ch],$(1))))
driver_files := Kconfig $(call c_files,. verbs mad port trace chip) \
	$(call c_files,compat compat/linux tests/kernel tests/kunit)
# The lab builds the driver, the model and the guests' programs in its user's cache.
lab_files := $(driver_files) $(call c_files,tools/diag tools/lab tools/lab/guest) \
	$(call c_files,tools/fabric tools/fabric/chip tools/fabric/switch) \
	$(wildcard tools/lab/*.py tools/lab/configs/*.config)
lab_scripts := tools/host-setup tools/ipath-lab $(filter-out %.c,$(wildcard tools/lab/guest/ipath-*))

# $(call put,MODE,FILES,FOLDER) keeps each file's path.
put = @for file in $(2); do install -D -m $(1) $$file "$(3)/$$file" || exit; done

.PHONY: install install-driver install-tools uninstall

install: install-driver install-tools

install-driver:
	$(call put,644,$(driver_files),$(source))
	install -m 644 packaging/dkms.conf "$(source)"
	install -D -m 644 packaging/76-ib-ipath.rules "$(rule)"
	install -D -m 644 packaging/ib-ipath.conf "$(order)"
	install -D -m 644 -t "$(prefix)/share/ib-ipath" packaging/openmpi-mca-params.conf
	install -D -t "$(prefix)/bin" tools/ipath-report
	install -D -m 644 -t "$(prefix)/share/man/man1" packaging/man/ipath-report.1
	install -D -m 644 -t "$(prefix)/share/man/man4" packaging/man/ib_ipath.4
	$(if $(DESTDIR),,@echo "To build the module, run: dkms install ib-ipath/$(version)")

install-tools:
	install -d "$(prefix)/bin"
	$(MAKE) -C tools/diag O="$$(realpath "$(prefix)/bin")"
	chmod 755 "$(prefix)/bin/ipath-diag"
	$(call put,644,$(lab_files),$(lab))
	$(call put,755,$(lab_scripts),$(lab))
	ln -sf ../share/ipath-lab/tools/ipath-lab "$(prefix)/bin"
	install -D -m 644 -t "$(prefix)/share/man/man1" packaging/man/ipath-diag.1 \
		packaging/man/ipath-lab.1
	install -D -m 644 -t "$(prefix)/share/doc/ipath-lab" Documentation/*.rst Documentation/*.svg

uninstall:
	rm -rf "$(source)" "$(lab)" "$(prefix)/share/ib-ipath" "$(prefix)/share/doc/ipath-lab"
	rm -f "$(rule)" "$(order)" "$(prefix)/share/man/man4/ib_ipath.4"
	for name in ipath-diag ipath-lab ipath-report; do \
		rm -f "$(prefix)/bin/$$name" "$(prefix)/share/man/man1/$$name.1"; \
	done
