use super::*;

#[test]
fn a_trickle_runs_out_of_time_and_a_steady_body_does_not() {
    // The least rate, bytes received, seconds waited, and seconds left of a limit of 30.
    let cases = [
        (100, 0, 0, 30),
        (100, 0, 29, 1),
        (100, 100, 31, 0),
        (100, 100_000, 1000, 30),
        (100, 100_000, 1020, 10),
        (100, usize::MAX, 0, 30),
        (0, 1, 5000, 30),
    ];
    for (rate, received, waited, expected) in cases {
        let left = patience(Duration::from_secs(30), rate, received, Duration::from_secs(waited));
        assert_eq!(left, Duration::from_secs(expected), "{received} bytes in {waited} s");
    }
}
