//! Shares the cores with a make or a cargo that started us.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use jobserver::{Acquired, Client, HelperThread};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

use crate::base::{Result, guard};

static INHERITED: OnceLock<Option<Jobserver>> = OnceLock::new();

struct Jobserver {
    helper: HelperThread,
    waiting: Arc<Mutex<VecDeque<oneshot::Sender<Acquired>>>>,
    /// The slot that every child of make has without asking.
    own: Semaphore,
}

#[derive(Default)]
pub struct Token {
    _own: Option<SemaphorePermit<'static>>,
    _borrowed: Option<Acquired>,
}

/// Must come before anything opens a file.
pub fn inherit() {
    // SAFETY: no descriptor has been opened yet, so any that the environment names is the parent's.
    let client = unsafe { Client::from_env_ext(true) }.client.ok();
    let connect = |client: Client| {
        let waiting = Arc::new(Mutex::new(VecDeque::<oneshot::Sender<Acquired>>::new()));
        let queue = waiting.clone();
        // A token that nobody waits for any more goes straight back.
        let hand_out = move |token: std::io::Result<Acquired>| {
            let mut token = token.ok();
            while let Some((spare, waiter)) = token.take().and_then(|spare| Some((spare, guard(&queue).pop_front()?))) {
                token = waiter.send(spare).err();
            }
        };
        Some(Jobserver { helper: client.into_helper_thread(hand_out).ok()?, waiting, own: Semaphore::new(1) })
    };
    INHERITED.get_or_init(|| client.and_then(connect));
}

pub async fn token() -> Result<Token> {
    let Some(server) = INHERITED.get().and_then(Option::as_ref) else { return Ok(Token::default()) };
    if let Ok(own) = server.own.try_acquire() {
        return Ok(Token { _own: Some(own), _borrowed: None });
    }
    let (sender, receiver) = oneshot::channel();
    guard(&server.waiting).push_back(sender);
    server.helper.request_token();
    tokio::select! {
        own = server.own.acquire() => Ok(Token { _own: Some(own?), _borrowed: None }),
        borrowed = receiver => Ok(Token { _own: None, _borrowed: Some(borrowed?) }),
    }
}
