//! The part of a snapshot that a command is about, with the two ends of each queue map paired.

use std::collections::{BTreeMap, BTreeSet};

use qrep_common::shape::TableName;
use qrep_common::{Error, Kind, Result};
use qrep_engines::control::SubscriptionState;
use qrep_engines::control::capture::SendQueue;

use crate::snapshot::{Capture, Place, Receiver, Snapshot};

#[derive(Default, clap::Args)]
pub struct Scope {
    /// Only the queue maps from and to this server
    #[arg(long, global = true, value_name = "NAME")]
    pub server: Option<String>,
    /// Only this queue map
    #[arg(long, global = true, value_name = "NAME")]
    pub qmap: Option<String>,
    /// Only this subscription, and its queue map
    #[arg(long, global = true, value_name = "NAME")]
    pub qsub: Option<String>,
}

fn admits(wanted: &Option<String>, name: &str) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted.to_uppercase() == name.to_uppercase())
}

/// A queue map. An end is `None` if its server could not be read, or does not have it.
pub struct Route<'a> {
    pub map: &'a str,
    pub receive_queue: &'a str,
    pub from: Place,
    pub to: Place,
    pub sender: Option<(&'a Capture, &'a SendQueue)>,
    pub receiver: Option<&'a Receiver>,
    pub subscriptions: Vec<Subscription<'a>>,
}

pub struct Subscription<'a> {
    pub name: &'a str,
    pub source: &'a TableName,
    pub target: &'a TableName,
    pub is_captured: bool,
    /// `None` if the apply server has not told of it.
    pub state: Option<SubscriptionState>,
}

pub struct View<'a> {
    pub routes: Vec<Route<'a>>,
    pub captures: Vec<&'a Capture>,
    /// The servers that it concerns, or may concern.
    pub servers: BTreeSet<&'a str>,
    /// Those of them that could not be read.
    pub failures: BTreeMap<&'a str, Error>,
}

fn subscriptions<'a>(
    sender: Option<(&'a Capture, &SendQueue)>,
    receiver: Option<&'a Receiver>,
) -> Vec<Subscription<'a>> {
    let mut by_name = BTreeMap::new();
    if let Some((capture, queue)) = sender {
        for known in capture.subscriptions.iter().filter(|known| known.queue_map == queue.map.name) {
            let (name, source, target) = (known.name.as_str(), &known.source.name, &known.target);
            by_name.insert(name, Subscription { name, source, target, is_captured: true, state: None });
        }
    }
    for known in receiver.iter().flat_map(|receiver| &receiver.targets) {
        let (name, source, target) = (known.subscription.as_str(), &known.source, &known.target);
        let only_here = Subscription { name, source, target, is_captured: false, state: None };
        by_name.entry(name).or_insert(only_here).state = Some(known.state);
    }
    by_name.into_values().collect()
}

fn routes(snapshot: &Snapshot) -> Vec<Route<'_>> {
    let mut unpaired: Vec<&Receiver> = snapshot.receivers.iter().collect();
    let mut routes = Vec::new();
    for capture in &snapshot.captures {
        for queue in &capture.queues {
            let (map, receive_queue) = (&queue.map.name, &queue.map.receive_queue);
            let (from, to) = (capture.place.clone(), Place::new(&queue.apply_server, &queue.apply_schema));
            let is_other_end = |end: &mut &Receiver| {
                end.place == to && end.queue.name == *receive_queue && end.queue.origin == capture.parameters.origin
            };
            let (sender, receiver) = (Some((capture, queue)), unpaired.extract_if(.., is_other_end).next());
            let subscriptions = subscriptions(sender, receiver);
            routes.push(Route { map, receive_queue, from, to, sender, receiver, subscriptions });
        }
    }
    routes.extend(unpaired.into_iter().map(|receiver| Route {
        map: &receiver.queue.map,
        receive_queue: &receiver.queue.name,
        from: Place::new(&receiver.queue.capture_server, &receiver.queue.capture_schema),
        to: receiver.place.clone(),
        sender: None,
        receiver: Some(receiver),
        subscriptions: subscriptions(None, Some(receiver)),
    }));
    routes
}

impl<'a> Route<'a> {
    /// The names of the servers at its ends, which each end knows by itself.
    fn servers(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let told_by_sender = self.sender.map(|(capture, queue)| [&capture.place.server, &queue.apply_server]);
        let told_by_receiver = self.receiver.map(|end| [&end.queue.capture_server, &end.place.server]);
        told_by_sender.or(told_by_receiver).into_iter().flatten().map(String::as_str)
    }
}

impl<'a> View<'a> {
    /// Fails as `Usage` if the scope names something that does not exist, or the site file leads to no server.
    pub fn of(snapshot: &'a Snapshot, scope: &Scope) -> Result<Self> {
        let mut routes = routes(snapshot);
        routes.retain_mut(|route| {
            route.subscriptions.retain(|subscription| admits(&scope.qsub, subscription.name));
            admits(&scope.qmap, route.map)
                && route.servers().any(|server| admits(&scope.server, server))
                && (scope.qsub.is_none() || !route.subscriptions.is_empty())
        });
        let named = [("queue map", &scope.qmap), ("subscription", &scope.qsub)];
        let named: Vec<_> =
            named.iter().filter_map(|(kind, name)| Some(format!("{kind} {}", name.as_ref()?))).collect();

        let mut servers: BTreeSet<&str> = routes.iter().flat_map(Route::servers).collect();
        if named.is_empty() || routes.is_empty() {
            servers.extend(snapshot.servers.keys().map(String::as_str).filter(|name| admits(&scope.server, name)));
        }
        let failure = |server: &str| match snapshot.servers.get(server) {
            Some(failure) => failure.clone(),
            None => Some(Kind::Usage.because(format_args!("server {server} is not in the site file. Add it"))),
        };
        let failures: BTreeMap<_, _> = servers.iter().filter_map(|&server| Some((server, failure(server)?))).collect();
        let unusable: Vec<_> = failures.values().filter(|error| error.kind == Kind::Usage).collect();
        if let Some(&first) = unusable.first().filter(|_| unusable.len() == servers.len()) {
            return Err(first.clone());
        }
        if !named.is_empty() && routes.is_empty() && failures.is_empty() {
            let within = scope.server.as_ref().map(|server| format!(" at server {server}")).unwrap_or_default();
            let named = named.join(" with ");
            return Err(Kind::Usage.because(format_args!("there is no {named}{within}; qrep status lists them all")));
        }

        let is_wanted = |capture: &&Capture| {
            routes.iter().any(|route| route.from == capture.place)
                || named.is_empty() && admits(&scope.server, &capture.place.server)
        };
        let captures = snapshot.captures.iter().filter(is_wanted).collect();
        Ok(Self { routes, captures, servers, failures })
    }
}
