//! The scheduler: one graph of all the work in a build. It decides what runs next, and knows nothing of compilers.

mod graph;
mod queue;
mod slots;
mod task;

pub use queue::{Demand, Queue, Ticket};
pub use slots::{Capacity, Need, Slot};
pub use task::{AnyNode, Node, Task, Trial, run};
