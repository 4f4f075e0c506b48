//! Ending in good order when asked to.

use tokio::sync::watch;

/// The exit status of a shell's job that SIGINT ended.
const INTERRUPTED: i32 = 130;

/// From its creation on, the first SIGINT or SIGTERM only asks the command to end. A second one
/// ends the process.
pub(crate) struct Stop(watch::Receiver<bool>);

impl Stop {
    pub(crate) fn on_signal() -> std::io::Result<Self> {
        let mut signal = signals()?;
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            signal.next().await;
            sender.send_replace(true);
            signal.next().await;
            std::process::exit(INTERRUPTED);
        });
        Ok(Self(receiver))
    }

    pub(crate) fn is_asked(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) async fn asked(&mut self) {
        let _ = self.0.wait_for(|asked| *asked).await;
    }

    /// `None` if the command is asked to end while `work` waits.
    pub(crate) async fn unless_asked<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.asked() => None,
        }
    }
}

#[cfg(unix)]
struct Signals(tokio::signal::unix::Signal, tokio::signal::unix::Signal);

#[cfg(unix)]
fn signals() -> std::io::Result<Signals> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok(Signals(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlBreak);

#[cfg(windows)]
fn signals() -> std::io::Result<Signals> {
    Ok(Signals(tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?))
}

impl Signals {
    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
