# SPDX-License-Identifier: GPL-2.0
"""The kernel instructions that any driver must spend. Documentation/performance.rst has the rule.

A profile has no call graph. So a function that a driver could call too, or cause to be called,
belongs to the floor only for as many calls as the floor's own work makes.
"""

import math
import re

from lab.profile import Profile

POST = "ib_uverbs_post_send [ib_uverbs]"
TICK = "sysvec_apic_timer_interrupt"
# A tick that finds a task running. It visits the task and its group.
BUSY_TICK = "task_tick_fair"
COPY = re.compile(r"_*(memcpy|memmove)(_orig|_erms)?")
ALL = math.inf

# For each call of a cause, so many calls of each function that these patterns match.
SYSTEM_CALL = (
    (POST, ALL, r".*\[ib_uverbs\] entry_SYSCALL_64.* syscall_return_via_sysret do_syscall_64 "
                r"x64_sys_call syscall_exit_to_user_mode.* __x64_sys_ioctl do_vfs_ioctl "
                r"security_file_ioctl __x64_sys_write ksys_write vfs_write rw_verify_area "
                r"security_file_permission fdget(_pos)?"),
    (POST, 1, r"arch_exit_to_user_mode_prepare fpregs_assert_state_consistent memdup_user "
              r"__kmalloc_node_track_caller_noprof _copy_to_user __put_user_2 memchr_inv "
              r"__bitmap_subset __srcu_read_(un)?lock radix_tree_next_chunk _*radix_tree_lookup "
              r"xa_load xas_load xas_start"),
    (POST, 2, r"__kmalloc_noprof __check_heap_object __virt_addr_valid is_vmalloc_addr "
              r"_find_next_bit __cond_resched"),
    (POST, 3, r"kfree"),
    (POST, 5, r"check_stack_object"),
    (POST, 6, r"_copy_from_user __check_object_size"),
    (POST, 7, r"rep_movs_alternative"),
)
CLOCK = (
    (TICK, ALL, r"(asm_|__)?sysvec_apic_timer_interrupt tick_handle_periodic tick_periodic "
                r"do_timer update_wall_time timekeeping_(advance|update) update_fast_timekeeper "
                r"update_vsyscall ntp_tick_length ntp_get_next_leap calc_global_load(_tick)? "
                r"update_process_times account_(process_tick|(user|system|system_index|idle)_time) "
                r"acct_account_cputime cpuacct_account_field run_posix_cpu_timers profile_tick "
                r"rcu_sched_clock_irq hrtimer_run_queues tick_check_oneshot_change irq_work_tick "
                r"tmigr_requires_handle_remote sched_tick sched_clock_tick task_tick_\w+ "
                r"arch_scale_freq_tick sched_balance_trigger perf_event_task_tick "
                r"perf_adjust_freq_unthr_context"),
    (TICK, 1, r"error_entry error_return sync_regs common_interrupt_return native_irq_return_iret "
              r"irqentry_\w+ irq_enter_rcu _*irq_exit_rcu native_apic_mem_eoi irq_work_run_list "
              r"ktime_get_update_offsets_now __hrtimer_run_queues rcu_segcblist_ready_cbs "
              r"(raw_)?notifier_call_chain update_rq_clock arch_scale_cpu_capacity"),
    (TICK, 2, r"(native_)?sched_clock(_cpu|_noinstr)? read_tsc idle_cpu"),
    (BUSY_TICK, 1, r"arch_exit_to_user_mode_prepare fpregs_assert_state_consistent "
                   r"update_curr_dl_se dl_server_update cpuacct_charge"),
    (BUSY_TICK, 2, r"update_curr(_se)? update_load_avg __update_load_avg_(se|cfs_rq) "
                   r"update_deadline avg_vruntime update_cfs_group hrtimer_active"),
)
# The compiler adds such endings as ".isra.0" to a name.
RULES = [(cause, calls, re.compile(rf"({'|'.join(names.split())})(\.\w+)*"))
         for cause, calls, names in (*SYSTEM_CALL, *CLOCK)]


def _share(profile: Profile, name: str) -> float:
    allowed = [calls if calls == ALL else calls * profile.calls[cause]
               for cause, calls, names in RULES if names.fullmatch(name)]
    return min(sum(allowed) / max(profile.calls[name], 1), 1)


def instructions(profile: Profile, payload: int) -> dict[str, float]:
    """Return how many of each function's instructions are floor, for messages of that size."""
    copied = sum(stored for name, stored in profile.bytes_stored.items() if COPY.fullmatch(name))
    once = min(payload * profile.calls[POST] / max(copied, 1), 1)
    return {name: count * (once if COPY.fullmatch(name) else _share(profile, name))
            for name, count in profile.instructions.items()}
