//! What a route can ask of its caller.

use std::marker::PhantomData;

use super::Scope;

pub trait Need: Send {
    const SCOPE: Scope;
    /// `EventSource` and `sendBeacon` cannot set a header.
    const TOKEN_IN_URL: bool;
    const TAKES_BOUND: bool = false;
}

/// The same as `N`, for a route that confines a bound caller to its own data. All others refuse one.
pub struct OrBound<N>(PhantomData<N>);

impl<N: Need> Need for OrBound<N> {
    const SCOPE: Scope = N::SCOPE;
    const TOKEN_IN_URL: bool = N::TOKEN_IN_URL;
    const TAKES_BOUND: bool = true;
}

macro_rules! needs {
    ($($name:ident: $scope:ident, token_in_url = $token_in_url:literal;)*) => {$(
        pub struct $name;

        impl Need for $name {
            const SCOPE: Scope = Scope::$scope;
            const TOKEN_IN_URL: bool = $token_in_url;
        }
    )*};
}

needs! {
    Ingest: Ingest, token_in_url = true;
    Heartbeat: Heartbeat, token_in_url = true;
    Read: Read, token_in_url = false;
    ReadFeed: Read, token_in_url = true;
    Inspect: Inspect, token_in_url = false;
    InspectFeed: Inspect, token_in_url = true;
    Admin: Admin, token_in_url = false;
}
