//! Tool names, schemas, selection and results.

mod arguments;
mod names;
mod pins;
mod results;
mod selection;
