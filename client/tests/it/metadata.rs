//! Reading what official libraries write in a checkpoint's metadata.

use hubsim_client::Checkpoint;

#[test]
fn dotnets_placeholder_is_no_sequence_number() {
    let metadata = [("offset", "64"), ("sequencenumber", "-9223372036854775808")];
    let metadata = metadata.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    assert_eq!(Checkpoint::from_metadata("0", &metadata).unwrap().sequence_number, None);
}
