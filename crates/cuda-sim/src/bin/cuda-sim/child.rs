//! Runs the program so that signals and exit statuses behave as they would without the command.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::{io, mem, ptr};

use anyhow::Result;

/// The signals that ask a program to end.
const INTERRUPTS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
const OTHERS: [i32; 3] = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGCHLD];
const TICK: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Holds back the signals sent to the command, to pass them on to the program.
pub struct Supervisor {
    held: libc::sigset_t,
    inherited_mask: libc::sigset_t,
    /// The signal that asked the command to end, if one did.
    pub interrupt: Option<i32>,
}

impl Supervisor {
    pub fn new() -> Self {
        // SAFETY: zeros are valid for these C structs, and the calls get pointers to them.
        unsafe {
            // If it were ignored, the program's status would be lost.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            let (mut held, mut inherited_mask) = (mem::zeroed(), mem::zeroed());
            for signal in INTERRUPTS.into_iter().chain(OTHERS) {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &raw mut action);
                // What `nohup` or a shell made us ignore stays ignored.
                if action.sa_sigaction != libc::SIG_IGN {
                    libc::sigaddset(&raw mut held, signal);
                }
            }
            libc::sigprocmask(libc::SIG_BLOCK, &raw const held, &raw mut inherited_mask);
            Self { held, inherited_mask, interrupt: None }
        }
    }

    pub fn start(&self, mut command: Command) -> io::Result<Child> {
        let mask = self.inherited_mask;
        // SAFETY: both calls are system calls, which are allowed between a fork and an exec.
        unsafe {
            command.pre_exec(move || {
                libc::sigprocmask(libc::SIG_SETMASK, &raw const mask, ptr::null_mut());
                // The one signal that cannot be passed on.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        command.spawn()
    }

    /// Waits for the program. It calls `tick` now and then, and once the program has ended.
    pub fn wait(
        &mut self,
        mut child: Child,
        mut tick: impl FnMut() -> Result<()>,
    ) -> Result<ExitStatus> {
        loop {
            // SAFETY: zeros are a valid `siginfo_t`, and the call gets pointers to live values.
            let (signal, info) = unsafe {
                let mut info: libc::siginfo_t = mem::zeroed();
                (libc::sigtimedwait(&raw const self.held, &raw mut info, &TICK), info)
            };
            if INTERRUPTS.contains(&signal) {
                self.interrupt = Some(signal);
            }
            // A terminal sends the signals of its keys to the program too.
            let is_key = info.si_code == libc::SI_KERNEL && signal != libc::SIGHUP;
            if signal > 0 && signal != libc::SIGCHLD && !is_key {
                // SAFETY: `kill` has no preconditions. The id is the child's until it is waited for.
                unsafe { libc::kill(child.id().cast_signed(), signal) };
            }
            let status = child.try_wait()?;
            tick()?;
            if let Some(status) = status {
                return Ok(status);
            }
        }
    }
}

/// Ends the command the way the program ended, by its signal if one killed it.
pub fn imitate(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // SAFETY: the calls get pointers to live values, and zeros are an empty set.
        unsafe {
            // A core dump of the command would replace the program's.
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(signal, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
            libc::raise(signal);
        }
    }
    // The first process of a container survives its own signals.
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
