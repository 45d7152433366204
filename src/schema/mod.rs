//! The schema registry: subjects, their versions, and the schemas that ids stand for.
//!
//! Its state is a compacted log of [`Edit`]s, which each broker replays into a [`View`]. The log's
//! leader turns a [`Change`] into edits, one change at a time, so ids are never given twice.
//! Schemas live in the log's segments, and so cost a checkpoint nothing.

pub mod avro;
mod changes;
mod error;
mod format;
mod model;
mod queries;
mod registering;
mod registry;
#[cfg(test)]
mod tests;
mod view;

pub use changes::{Change, Outcome};
pub use error::{Code, Error};
pub use format::{Format, referred_texts};
pub use model::{Config, Document, Level, Mode, Reference, SchemaId, Selector, Version};
pub use queries::Showing;
pub use registering::Submission;
pub use registry::{Edit, Registry};
pub use view::{Piece, View, batch_of};

type Result<T> = std::result::Result<T, Error>;
