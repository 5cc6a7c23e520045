//! The web page and the OpenAPI document.
