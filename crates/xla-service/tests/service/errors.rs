//! Other errors that `?` converts.

use std::io::{self, ErrorKind};

use xla_service::{Code, Error};

#[test]
fn an_io_error_gets_a_code_and_can_be_had_back() {
    for (kind, code) in [
        (ErrorKind::NotFound, Code::NotFound),
        (ErrorKind::StorageFull, Code::ResourceExhausted),
        (ErrorKind::BrokenPipe, Code::Unknown),
    ] {
        let error = Error::from(io::Error::new(kind, "shard 3"));
        assert_eq!((error.code(), error.to_string()), (code, "shard 3".into()));
        assert_eq!(error.detail::<io::Error>().map(io::Error::kind), Some(kind));
    }
}
