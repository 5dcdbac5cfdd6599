//! When a call is tried again, and when a server is given up: it may be busy, cut off or frozen.

use std::time::{Duration, Instant};

use tonic::{Code, Status};

use super::connections::{Connection, Line};
use super::fault::{ANSWER, Fault, given_up, pause_after, silent};
use super::{Answer, Client};
use crate::base::http::Patience;
use crate::base::ui;

const SILENT_TRIES: u32 = 2;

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
                    (broken < Patience::NEEDED.tries).then(|| pause_after(&status, broken))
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
