//! A client of the Remote Execution API v2. It knows blobs, trees and actions, and nothing of steps.

mod blobs;
mod client;
mod connections;
mod digest;
mod entries;
mod execute;
mod fault;
mod progress;
mod retry;
mod tree;

pub use blobs::Content;
pub use client::{Client, Offer};
pub use digest::{Blob, Function};
pub use execute::{Action, ActionOutcome, Command, names_missing_blob};
pub use tree::Folder;

mod api {
    pub use bazel_remote_apis::build::bazel::remote::execution::v2::*;
}

/// An error is the server's gRPC status, or a transport failure.
pub type Answer<T> = Result<T, tonic::Status>;
