//! The topology graph, its file formats and discovery.
