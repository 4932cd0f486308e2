//! Signals by name or number.

use drover_model::Warning;

use super::{Invalid, duration, is_digits};

macro_rules! named {
    ($($name:ident)*) => { &[$((stringify!($name), libc::$name as u8)),*] };
}

const SIGNALS: &[(&str, u8)] = named! {
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
    SIGPIPE SIGALRM SIGTERM SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ
    SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS
};
const HIGHEST: u8 = 64;
const DEFAULT_WARNING_SECONDS: u32 = 60;

/// `USR1`, `sigusr1` or `10`.
pub fn parse(text: &str) -> Result<u8, Invalid> {
    let text = text.trim().to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    let signal = if is_digits(&text) {
        text.parse().ok().filter(|number| (1..=HIGHEST).contains(number))
    } else {
        SIGNALS.iter().find(|(known, _)| known[3..] == *name).map(|(_, number)| *number)
    };
    signal.ok_or_else(|| "write a signal's name, such as USR1, or a number from 1 to 64".into())
}

/// Without the `SIG`.
pub fn name(signal: u8) -> Option<&'static str> {
    SIGNALS.iter().find(|(_, number)| *number == signal).map(|(name, _)| &name[3..])
}

/// `--signal`: `[B:]SIGNAL[@SECONDS]`.
pub fn warning(text: &str) -> Result<Warning, Invalid> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    // R asks to overlap a reservation that has a MaxStartDelay, and none has.
    if !flags.chars().all(|flag| "BbRr".contains(flag)) {
        return Err("write [B:]SIGNAL[@SECONDS]".into());
    }
    let (signal, seconds) = match rest.split_once('@') {
        Some((signal, time)) => (signal, duration::seconds_or_units(time)?.try_into()?),
        None => (rest, DEFAULT_WARNING_SECONDS),
    };
    Ok(Warning { signal: parse(signal)?, seconds, batch_only: flags.contains(['B', 'b']) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_names_its_signal_time_and_target() {
        let expected = Warning { signal: libc::SIGUSR1 as u8, seconds: 90, batch_only: true };
        assert_eq!(warning("B:SIGUSR1@90").unwrap(), expected);
        assert_eq!(warning("15").unwrap(), Warning { signal: 15, seconds: 60, batch_only: false });
        for bad in ["", "0", "65", "X:TERM", "TERM@", "TERM@-1", "NOPE"] {
            assert!(warning(bad).is_err(), "{bad}");
        }
    }
}
