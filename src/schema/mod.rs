//! The schema registry: subjects, their versions, and the schemas that ids stand for.

mod error;
mod model;

pub use error::{Code, Error};
pub use model::{Config, Document, Level, Mode, Reference, SchemaId, Selector, Version};
