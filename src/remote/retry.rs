//! When a call is tried again, and when a server is given up: it may be busy, cut off or frozen.

use std::error::Error as _;
use std::time::{Duration, Instant};

use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::connections::{Connection, Line};
use super::{Answer, Client};
use crate::base::ui;

/// How many tries a call gets, by the way that they fail.
const BROKEN_TRIES: u32 = 4;
const SILENT_TRIES: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The timeout of a small request.
pub(super) const ANSWER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// The server asks to be tried later.
    Busy,
    /// The connection or the stream broke.
    Broken,
    Silent,
    /// Another try would get the same answer.
    Refused,
}

impl Fault {
    /// A status that the transport made has a source, and one that the server sent has none.
    pub fn of(status: &Status) -> Self {
        match status.code() {
            Code::Unavailable | Code::ResourceExhausted if status.source().is_none() => Self::Busy,
            Code::Unavailable | Code::ResourceExhausted => Self::Broken,
            Code::Unknown | Code::Internal | Code::Aborted | Code::Cancelled => Self::Broken,
            Code::DeadlineExceeded => Self::Silent,
            _ => Self::Refused,
        }
    }
}

pub(super) fn silent() -> Status {
    Status::deadline_exceeded("it does not answer")
}

/// For a call that ends because another has found the server of no use.
pub(super) fn given_up() -> Status {
    Status::out_of_range("it was given up")
}

pub(super) async fn within<T>(limit: Duration, call: impl Future<Output = Answer<T>>) -> Answer<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(silent()))
}

/// At least what the server asks for. The random part keeps many clients from coming back at once.
fn pause_after(status: &Status, tries: u32) -> Duration {
    let usual = (FIRST_PAUSE * (1 << tries.saturating_sub(1).min(8))).min(LONGEST_PAUSE);
    let asked = status.get_details_retry_info().and_then(|info| info.retry_delay).unwrap_or_default();
    usual.mul_f64(0.75 + f64::from(getrandom::u32().unwrap_or(0) % 500) / 1000.0).max(asked)
}

impl Client {
    /// Ends once the server fails to answer a probe on this connection. A call may be quiet for long, as a compile or a
    /// large upload is, and HTTP/2's pings would reach only the nearest proxy.
    async fn until_frozen(&self, connection: &Connection) -> Status {
        // Each try waits once before its probe and once for it, so all of them fit in `patience`.
        let wait = (self.config.patience / (2 * SILENT_TRIES)).clamp(Duration::from_secs(2), ANSWER);
        loop {
            tokio::time::sleep(wait).await;
            let mut probed = connection.probed.lock().await;
            if probed.is_some_and(|time| time.elapsed() >= wait) {
                let answer = tokio::time::timeout(wait, self.capabilities(connection.line.clone())).await;
                *probed = answer.is_ok().then(Instant::now);
            }
            if self.is_down() {
                return given_up();
            }
            if probed.is_none() {
                return silent();
            }
        }
    }

    /// Tries a call until it is answered, or its kind of fault has had all its tries.
    pub(super) async fn tried<T, F: Future<Output = Answer<T>>>(&self, call: impl Fn(Line) -> F) -> Answer<T> {
        let (mut broken, mut silent, mut busy, mut busy_since) = (0, 0, 0, None);
        while !self.is_down() {
            let connection = self.connections.take();
            let status = tokio::select! {
                answer = call(connection.line.clone()) => match answer {
                    Ok(answer) => return Ok(answer),
                    Err(status) => status,
                },
                status = self.until_frozen(&connection) => status,
            };
            let pause = match Fault::of(&status) {
                Fault::Refused => None,
                Fault::Broken => {
                    broken += 1;
                    (broken < BROKEN_TRIES).then(|| pause_after(&status, broken))
                }
                Fault::Silent => {
                    silent += 1;
                    self.connections.retire(&connection);
                    (silent < SILENT_TRIES).then_some(Duration::ZERO)
                }
                Fault::Busy => {
                    busy += 1;
                    let waited = busy_since.get_or_insert_with(Instant::now).elapsed();
                    if waited > ui::patience() {
                        ui::waiting(format!("the cluster {self}, which is busy"));
                    }
                    self.config.patience.checked_sub(waited).map(|left| pause_after(&status, busy).min(left))
                }
            };
            drop(connection);
            tokio::time::sleep(pause.ok_or(status)?).await;
        }
        Err(given_up())
    }

    /// Marks the server as down if it is what kept a call from an answer, or if it rejects this client's credentials.
    pub(super) fn blame(&self, status: &Status) {
        if Fault::of(status) != Fault::Refused || status.code() == Code::Unauthenticated {
            self.give_up(status);
        }
    }

    pub(super) async fn retried<T, F: Future<Output = Answer<T>>>(&self, call: impl Fn(Line) -> F) -> Answer<T> {
        self.tried(call).await.inspect_err(|status| self.blame(status))
    }
}

#[cfg(test)]
mod tests {
    use tonic_types::ErrorDetails;

    use super::*;

    #[test]
    fn only_the_servers_own_word_means_busy() {
        let mut refused = Status::unavailable("");
        assert_eq!([&refused, &Status::resource_exhausted("")].map(Fault::of), [Fault::Busy; 2]);
        refused.set_source(std::sync::Arc::new(std::io::Error::from(std::io::ErrorKind::ConnectionRefused)));
        assert_eq!([&refused, &silent(), &given_up()].map(Fault::of), [Fault::Broken, Fault::Silent, Fault::Refused]);
    }

    #[test]
    fn pauses_grow_to_a_limit_unless_the_server_asks_for_more() {
        let plain = Status::unavailable("");
        assert!(pause_after(&plain, 1) < pause_after(&plain, 3) && pause_after(&plain, u32::MAX) < 2 * LONGEST_PAUSE);
        let asking = Status::with_error_details(Code::Unavailable, "", ErrorDetails::with_retry_info(Some(ANSWER)));
        assert_eq!(pause_after(&asking, 1), ANSWER);
    }
}
