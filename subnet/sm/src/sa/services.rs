//! ServiceRecords, which hosts register for others to find (OpenSM, osm_sa_service_record.c).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mad::Time;
use mad::sa::{Gid, ServiceRecord, status};
use rustc_hash::FxHashMap;

use super::aliases::Aliases;
use super::limits::{ALL_SERVICES, SERVICES};
use super::request::{Answer, Rejection, Request, SaResult};
use crate::partitions::{DEFAULT_PARTITION, FULL, base, holds};

const FOR_EVER: u32 = u32::MAX;

/// A service's ID, GID and P_Key.
type Identity = (u64, Gid, u16);

struct Service {
    record: ServiceRecord,
    /// The port against whose limit it counts.
    registrar: u64,
    expires: Time,
}

#[derive(Default)]
pub struct Services {
    all: BTreeMap<Identity, Service>,
    by_expiry: BTreeSet<(Time, Identity)>,
    counts: FxHashMap<u64, usize>,
    /// Whether any has come or gone since this was last cleared.
    pub has_changed: bool,
}

fn identity(record: &ServiceRecord) -> Identity {
    (record.service_id(), record.gid(), record.p_key())
}

fn is_in_partition(request: &Request, record: &ServiceRecord) -> bool {
    base(record.p_key()) == 0 || holds(request.p_keys(), record.p_key())
}

/// Whether the service is on a port that the sender may not know of. All tenants hold the default partition's key.
fn is_hidden(request: &Request, aliases: &Aliases, record: &ServiceRecord) -> bool {
    !request.has_site_key() && aliases.port(request.view, record.gid().guid()).is_some_and(|port| !request.sees(port))
}

/// Adds a record to the answer, with its key only for those who have the site's SA_Key.
fn show(request: &Request, answer: &mut Answer, record: ServiceRecord) -> SaResult {
    answer.push(&if request.has_site_key() { record } else { record.with_key([0; 16]) })
}

/// Refuses a change to a service in a partition that the requester or the service's port is not in.
fn check_partition(request: &Request, aliases: &Aliases, record: &ServiceRecord) -> SaResult {
    let (p_key, gid) = (record.p_key(), record.gid());
    if !is_in_partition(request, record) {
        return Err(Rejection::invalid(format!("the sender does not hold the service's P_Key {p_key:#06x}")));
    }
    if is_hidden(request, aliases, record) {
        return Err(Rejection::invalid(format!("the sender's partitions have no port {gid}")));
    }
    if request.has(ServiceRecord::P_KEY | ServiceRecord::GID) && !gid.is_multicast() {
        let port = aliases.port(request.view, gid.guid());
        if !port.is_some_and(|port| base(p_key) == 0 || holds(request.view.p_keys(port), p_key)) {
            return Err(Rejection::invalid(format!("no port {gid} holds the service's P_Key {p_key:#06x}")));
        }
    }
    Ok(())
}

impl Services {
    pub fn query(&self, request: &Request, answer: &mut Answer, aliases: &Aliases) -> SaResult {
        let pattern = request.pattern(0);
        let id = request.given(ServiceRecord::SERVICE_ID, request.record::<ServiceRecord>().service_id());
        let candidates = (id.unwrap_or(0), Gid(0), 0)..=(id.unwrap_or(u64::MAX), Gid(u128::MAX), u16::MAX);
        for (_, Service { record, registrar, .. }) in self.all.range(candidates) {
            answer.spend(1)?;
            // Hidden before matching, or a query could test guesses of the key. osmtest finds its own services by key.
            let knows_key = request.has_site_key() || *registrar == request.guid();
            let matches = pattern.matches(&if knows_key { *record } else { record.with_key([0; 16]) });
            if matches && is_in_partition(request, record) && !is_hidden(request, aliases, record) {
                show(request, answer, *record)?;
            }
        }
        Ok(())
    }

    pub fn register(&mut self, request: &Request, answer: &mut Answer, aliases: &Aliases) -> SaResult {
        let mut record: ServiceRecord = request.record();
        if !request.has(ServiceRecord::P_KEY) {
            record.set_p_key(DEFAULT_PARTITION | FULL);
        }
        check_partition(request, aliases, &record)?;
        if !request.has(ServiceRecord::SERVICE_ID | ServiceRecord::GID) {
            return Err(Rejection::invalid("it names no service ID and GID"));
        }
        if !request.has(ServiceRecord::LEASE) {
            record.set_lease(FOR_EVER);
        }
        let (identity, registrar) = (identity(&record), request.guid());
        let earlier = self.all.get(&identity).map(|service| service.registrar);
        if earlier != Some(registrar) && self.counts.get(&registrar).is_some_and(|&count| count >= SERVICES) {
            return Err(Rejection::new(status::NO_RESOURCES, format!("a port may register {SERVICES} services")));
        }
        if earlier.is_none() && self.all.len() >= ALL_SERVICES {
            return Err(Rejection::new(status::NO_RESOURCES, format!("the subnet has {ALL_SERVICES} services")));
        }
        let expires = match record.lease() {
            FOR_EVER => Time::NEVER,
            seconds => request.now + Duration::from_secs(seconds.into()),
        };
        self.insert(Service { record, registrar, expires });
        show(request, answer, record)
    }

    fn insert(&mut self, service: Service) {
        let identity = identity(&service.record);
        self.remove(identity);
        self.by_expiry.insert((service.expires, identity));
        *self.counts.entry(service.registrar).or_default() += 1;
        self.all.insert(identity, service);
        self.has_changed = true;
    }

    /// Each with what is left of its lease.
    pub fn stored(&self, now: Time) -> impl Iterator<Item = (ServiceRecord, Option<Duration>)> {
        self.all
            .values()
            .map(move |service| (service.record, (service.expires != Time::NEVER).then(|| service.expires - now)))
    }

    /// The service's own port is taken to have registered it. Returns whether there was room.
    pub fn restore(&mut self, now: Time, record: ServiceRecord, lease_left: Option<Duration>) -> bool {
        let has_room = self.all.len() < ALL_SERVICES;
        if has_room {
            let expires = lease_left.map_or(Time::NEVER, |left| now + left);
            self.insert(Service { record, registrar: record.gid().guid(), expires });
        }
        has_room
    }

    pub fn delete(&mut self, request: &Request, answer: &mut Answer, aliases: &Aliases) -> SaResult {
        let mut asked: ServiceRecord = request.record();
        if !request.has(ServiceRecord::P_KEY) && !self.all.contains_key(&identity(&asked)) {
            asked.set_p_key(DEFAULT_PARTITION | FULL);
        }
        check_partition(request, aliases, &asked)?;
        show(request, answer, self.remove(identity(&asked)).ok_or(status::NO_RECORDS)?)
    }

    fn remove(&mut self, identity: Identity) -> Option<ServiceRecord> {
        let service = self.all.remove(&identity)?;
        self.by_expiry.remove(&(service.expires, identity));
        self.has_changed = true;
        match self.counts.get_mut(&service.registrar) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(&service.registrar)),
        }
        Some(service.record)
    }

    /// When the next lease ends.
    pub fn deadline(&self) -> Time {
        self.by_expiry.first().map_or(Time::NEVER, |&(expires, _)| expires)
    }

    pub fn expire(&mut self, now: Time) {
        while let Some(&(_, identity)) = self.by_expiry.first().filter(|&&(expires, _)| expires <= now) {
            self.remove(identity);
        }
    }
}
