//! The scheduler: one graph of all the work in a build. It decides what runs next, and knows nothing of compilers.

mod graph;
mod slots;
mod task;

pub use slots::{Capacity, Need, Slot};
pub use task::{AnyNode, Node, Task, run};
