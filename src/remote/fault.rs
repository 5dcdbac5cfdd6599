//! The ways that a call fails.

use std::error::Error as _;
use std::time::Duration;

use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::Answer;
use crate::base::http::Patience;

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

pub(super) fn pause_after(status: &Status, failures: u32) -> Duration {
    Patience::NEEDED.pause(failures, status.get_details_retry_info().and_then(|info| info.retry_delay))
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
    fn the_server_may_ask_for_a_pause() {
        let asking = Status::with_error_details(Code::Unavailable, "", ErrorDetails::with_retry_info(Some(ANSWER)));
        assert_eq!(pause_after(&asking, 1), ANSWER);
    }
}
