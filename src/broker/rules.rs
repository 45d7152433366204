//! Reading and changing ACLs and quotas. A change has reached every live broker on return.

use std::rc::Rc;
use std::sync::Arc;

use super::{Broker, Caller, Operation, Resource, on_accepted};
use crate::access::{Acl, AclFilter, Identity, QuotaChange, Quotas};
use crate::cluster::{Command, Outcome};
use crate::error::{ErrorCode, Refusal};

type Result<T> = std::result::Result<T, Refusal>;

/// These bound the work of one request. A filter may have to look at every ACL.
const CHANGES_MAX: usize = 10_000;
const FILTERS_MAX: usize = 1000;

impl Broker {
    pub fn describe_acls(&self, caller: &Caller, filter: Result<AclFilter>) -> Result<Vec<Acl>> {
        self.authorize_for_acls(caller, Operation::Describe)?;
        Ok(self.catalog().acls().matching(&filter?))
    }

    pub async fn create_acls(
        self: &Rc<Self>,
        caller: &Caller,
        acls: Vec<Result<Acl>>,
    ) -> Vec<Result<()>> {
        let verdict = (self.authorize_for_acls(caller, Operation::Alter))
            .and(check_count(acls.len(), CHANGES_MAX));
        let commands = acls.into_iter().map(|acl| {
            let acl = verdict.clone().and(acl)?;
            acl.check().map(|()| Command::CreateAcl(acl))
        });
        let outcomes = self.change_rules(caller, commands.collect()).await;
        outcomes.into_iter().map(|it| it.map(drop)).collect()
    }

    /// Returns what each filter removed.
    pub async fn delete_acls(
        self: &Rc<Self>,
        caller: &Caller,
        filters: Vec<Result<AclFilter>>,
    ) -> Vec<Result<Vec<Acl>>> {
        let verdict = (self.authorize_for_acls(caller, Operation::Alter))
            .and(check_count(filters.len(), FILTERS_MAX));
        let commands =
            (filters.into_iter()).map(|it| verdict.clone().and(it).map(Command::DeleteAcls));
        let removed = |outcome| match outcome {
            Outcome::DeletedAcls(acls) => acls,
            other => unreachable!("deleting ACLs gave {other:?}"),
        };
        let outcomes = self.change_rules(caller, commands.collect()).await;
        outcomes.into_iter().map(|it| it.map(removed)).collect()
    }

    pub fn describe_quotas(&self, caller: &Caller) -> Result<Arc<Quotas>> {
        self.authorize(caller, Operation::DescribeConfigs, Resource::Cluster)?;
        Ok(self.catalog().quotas().clone())
    }

    pub async fn alter_quotas(
        self: &Rc<Self>,
        caller: &Caller,
        changes: Vec<Result<QuotaChange>>,
        validate_only: bool,
    ) -> Vec<Result<()>> {
        let verdict = (self.authorize(caller, Operation::AlterConfigs, Resource::Cluster))
            .and(check_count(changes.len(), CHANGES_MAX));
        let mut trial = self.catalog().quotas().clone();
        let commands = changes.into_iter().map(|change| {
            let change = verdict.clone().and(change)?;
            Arc::make_mut(&mut trial).apply(change.clone())?;
            Ok(Command::AlterQuota(change))
        });
        if validate_only {
            return commands.map(|it| it.map(drop)).collect();
        }
        let outcomes = self.change_rules(caller, commands.collect()).await;
        outcomes.into_iter().map(|it| it.map(drop)).collect()
    }

    /// Tools take this error to mean a broker without an authorizer, and carry on.
    fn authorize_for_acls(&self, caller: &Caller, operation: Operation) -> Result<()> {
        if caller.identity == Identity::Unchecked {
            let cause =
                "ACLs need authentication: start the broker with --admin-password-file or --admins";
            return Err(Refusal::new(ErrorCode::SecurityDisabled, cause));
        }
        self.authorize(caller, operation, Resource::Cluster)
    }

    async fn change_rules(
        self: &Rc<Self>,
        caller: &Caller,
        commands: Vec<Result<Command>>,
    ) -> Vec<Result<Outcome>> {
        let change = async |commands: Vec<Command>| {
            let (user, count, first) = (caller.name(), commands.len(), &commands[0]);
            tracing::info!(
                "user {user:?} asks to change the access rules: {first:?} (1 of {count})"
            );
            let outcomes = self.change_metadata(commands).await;
            self.await_spread(Vec::new()).await;
            outcomes
        };
        on_accepted(commands, change).await
    }
}

fn check_count(count: usize, count_max: usize) -> Result<()> {
    if count > count_max {
        let cause = format!("ask for at most {count_max} of these at once");
        return Err(Refusal::new(ErrorCode::PolicyViolation, cause));
    }
    Ok(())
}
