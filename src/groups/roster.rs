//! Finding a member by its id or its instance, the same way under both protocols.

use std::collections::BTreeMap;

use super::Name;
use crate::error::ErrorCode;

/// Boxed, since a map's first node has room for eleven, and most groups have fewer.
pub(super) type Members<M> = BTreeMap<Name, Box<M>>;

pub(super) trait Instance {
    fn instance_id(&self) -> Option<&Name>;
}

pub(super) fn id_of_instance<'a>(
    members: &'a Members<impl Instance>,
    instance_id: &Name,
) -> Option<&'a Name> {
    let mut members = members.iter();
    let (id, _) = members.find(|(_, member)| member.instance_id() == Some(instance_id))?;
    Some(id)
}

/// The member `id`, unless another process has since taken over its instance.
pub(super) fn identify<'a, M: Instance>(
    members: &'a Members<M>,
    id: &str,
    instance_id: Option<&Name>,
) -> Result<&'a M, ErrorCode> {
    let fits = |member: &&M| instance_id.is_none() || member.instance_id() == instance_id;
    members
        .get(id)
        .map(Box::as_ref)
        .filter(fits)
        .ok_or_else(|| {
            match instance_id.and_then(|instance_id| id_of_instance(members, instance_id)) {
                Some(_) => ErrorCode::FencedInstanceId,
                None => ErrorCode::UnknownMemberId,
            }
        })
}

/// Whom a LeaveGroup request means. An operator names a static member by its instance alone.
pub(super) fn identify_leaver(
    members: &Members<impl Instance>,
    id: &Name,
    instance_id: Option<&Name>,
) -> Result<Name, ErrorCode> {
    match instance_id {
        Some(instance_id) if id.is_empty() => {
            let id = id_of_instance(members, instance_id);
            id.cloned().ok_or(ErrorCode::UnknownMemberId)
        }
        _ => identify(members, id, instance_id).map(|_| id.clone()),
    }
}
