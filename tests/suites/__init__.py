# SPDX-License-Identifier: GPL-2.0
"""The tests that boot labs. See Documentation/testing.rst."""
