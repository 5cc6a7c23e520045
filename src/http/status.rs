//! What an operator asks of a running daemon.

pub(super) fn routes() -> super::Routes {
    super::Routes::new()
}
