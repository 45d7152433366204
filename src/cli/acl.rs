//! `leat acl`: says who may do what, over Kafka's calls for ACLs.

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Subcommand};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use super::connect::BrokerArgs;
use super::output::{counted, print_json, print_line, print_table};
use crate::access::{
    ANY_CODE, CLUSTER_NAME, Host, MATCH_CODE, Operation, PatternType, Permission, ResourceType,
};
use crate::client::{Client, Destination, explain};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Let a user produce, consume, or do the operations given
    Allow(Rule),
    /// Forbid a user something, whatever other ACLs allow
    Deny(Rule),
    /// Take back what `allow` gave. What is left out matches anything
    Remove {
        #[command(flatten)]
        rule: Rule,

        /// Remove what `deny` made instead
        #[arg(long)]
        deny: bool,
    },
    /// Show ACLs: all, or those that apply to a user or to resources
    List {
        user: Option<String>,

        #[command(flatten)]
        resources: Resources,

        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("role").multiple(true).conflicts_with_all(["operation", "cluster"])))]
struct Rule {
    /// The user's name, or '*' for every user
    user: String,

    /// Write, describe and create the topics, and use the transactional ids
    #[arg(long, group = "role", requires = "topic")]
    producer: bool,

    /// Read and describe the topics, and be a member of the groups
    #[arg(long, group = "role", requires = "topic")]
    consumer: bool,

    /// What may be done to the resources, with commas between
    #[arg(short, long, value_delimiter = ',', ignore_case = true)]
    operation: Vec<Operation>,

    #[command(flatten)]
    resources: Resources,

    /// Only from this IP address
    #[arg(long, value_name = "IP")]
    host: Option<Host>,
}

#[derive(clap::Args)]
struct Resources {
    /// A topic: NAME, 'PREFIX*' or '*'. May be repeated
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,

    /// A consumer group, written likewise
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,

    /// A transactional id, written likewise
    #[arg(long, value_name = "NAME")]
    transactional_id: Vec<String>,

    /// The cluster itself
    #[arg(long)]
    cluster: bool,
}

#[derive(Clone, Copy)]
struct Pattern<'a> {
    resource_type: ResourceType,
    pattern_type: PatternType,
    name: &'a str,
}

/// An ACL as a broker describes it. Kafka has kinds that Leat has no names for.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Row {
    user: String,
    resource_type: String,
    name: String,
    pattern_type: String,
    operation: String,
    permission: String,
    host: String,
}

pub fn run(args: Args) -> Result<()> {
    args.broker.run(async |client| match args.action {
        Action::Allow(rule) => add(&client, &rule, Permission::Allow).await,
        Action::Deny(rule) => add(&client, &rule, Permission::Deny).await,
        Action::Remove { rule, deny: true } => remove(&client, &rule, Permission::Deny).await,
        Action::Remove { rule, .. } => remove(&client, &rule, Permission::Allow).await,
        Action::List {
            user,
            resources,
            json,
        } => {
            let rows = list(&client, user.as_deref(), &resources).await?;
            if json {
                print_json(&rows)
            } else {
                print_rows(rows)
            }
        }
    })
}

async fn add(client: &Client, rule: &Rule, permission: Permission) -> Result<()> {
    let (mut creations, mut rows) = (Vec::new(), Vec::new());
    for (pattern, operation) in rule.entries()? {
        let pattern =
            pattern.context("name a --topic, --group, --transactional-id or --cluster")?;
        let operation = operation.context("give --producer, --consumer or --operation")?;
        let (resource_type, noun) = (pattern.resource_type, pattern.resource_type.noun());
        ensure!(
            operation == Operation::All || resource_type.operations().contains(operation),
            "{operation:?} means nothing for a {noun}: give each kind of resource a command of its own"
        );
        let acl = AclCreation::default()
            .with_resource_type(resource_type as i8)
            .with_resource_name(text(pattern.name))
            .with_resource_pattern_type(pattern.pattern_type as i8)
            .with_principal(principal(&rule.user))
            .with_host(text(&rule.host.unwrap_or(Host::Any).to_string()))
            .with_operation(operation as i8)
            .with_permission_type(permission as i8);
        rows.push(Row::new(
            (acl.resource_type, pattern.name, acl.resource_pattern_type),
            (
                &acl.principal,
                &acl.host,
                acl.operation,
                acl.permission_type,
            ),
        ));
        creations.push(acl);
    }
    let request = CreateAclsRequest::default().with_creations(creations);
    for result in client.request(Destination::Any, &request).await?.results {
        explain(result.error_code, result.error_message.as_ref(), "the ACLs")?;
    }
    print_rows(rows)
}

async fn remove(client: &Client, rule: &Rule, permission: Permission) -> Result<()> {
    let filters = rule.entries()?.into_iter().map(|(pattern, operation)| {
        DeleteAclsFilter::default()
            .with_resource_type_filter(pattern.map_or(ANY_CODE, |it| it.resource_type as i8))
            .with_resource_name_filter(pattern.map(|it| text(it.name)))
            .with_pattern_type_filter(pattern.map_or(ANY_CODE, |it| it.pattern_type as i8))
            .with_principal_filter(Some(principal(&rule.user)))
            .with_host_filter(rule.host.map(|it| text(&it.to_string())))
            .with_operation(operation.map_or(ANY_CODE, |it| it as i8))
            .with_permission_type(permission as i8)
    });
    let request = DeleteAclsRequest::default().with_filters(filters.collect());
    let mut rows = Vec::new();
    for result in client
        .request(Destination::Any, &request)
        .await?
        .filter_results
    {
        explain(result.error_code, result.error_message.as_ref(), "the ACLs")?;
        rows.extend(result.matching_acls.iter().map(|it| {
            Row::new(
                (it.resource_type, &it.resource_name, it.pattern_type),
                (&it.principal, &it.host, it.operation, it.permission_type),
            )
        }));
    }
    ensure!(!rows.is_empty(), "no ACL matches: see `leat acl list`");
    print_line(&format!("removed {}:", counted(rows.len(), "ACL")))?;
    print_rows(rows)
}

async fn list(client: &Client, user: Option<&str>, resources: &Resources) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for pattern in or_any(resources.patterns()) {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(pattern.map_or(ANY_CODE, |it| it.resource_type as i8))
            .with_resource_name_filter(pattern.map(|it| text(it.name)))
            .with_pattern_type_filter(MATCH_CODE)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY_CODE)
            .with_permission_type(ANY_CODE);
        let response = client.request(Destination::Any, &request).await?;
        explain(
            response.error_code,
            response.error_message.as_ref(),
            "the ACLs",
        )?;
        for resource in &response.resources {
            rows.extend(resource.acls.iter().map(|it| {
                Row::new(
                    (
                        resource.resource_type,
                        &resource.resource_name,
                        resource.pattern_type,
                    ),
                    (&it.principal, &it.host, it.operation, it.permission_type),
                )
            }));
        }
    }
    rows.retain(|row| user.is_none_or(|user| [bare(user), "*"].contains(&&*row.user)));
    rows.sort();
    rows.dedup();
    Ok(rows)
}

impl Rule {
    /// Each resource with each of its operations. `None` stands for what was left out.
    fn entries(&self) -> Result<Vec<(Option<Pattern<'_>>, Option<Operation>)>> {
        let mut entries = Vec::new();
        for pattern in or_any(self.resources.patterns()) {
            let operations = match pattern {
                Some(pattern) if self.producer || self.consumer => {
                    self.role_on(pattern.resource_type)?
                }
                _ => self.operation.clone(),
            };
            entries.extend(or_any(operations).into_iter().map(|it| (pattern, it)));
        }
        Ok(entries)
    }

    /// The same ACLs as Kafka's tool makes, so that either can remove the other's.
    fn role_on(&self, resource_type: ResourceType) -> Result<Vec<Operation>> {
        use Operation::*;
        Ok(match (resource_type, self.producer, self.consumer) {
            (ResourceType::Topic, true, true) => vec![Read, Write, Create, Describe],
            (ResourceType::Topic, true, false) => vec![Write, Create, Describe],
            (ResourceType::Topic, false, _) => vec![Read, Describe],
            (ResourceType::Group, _, true) => vec![Read],
            (ResourceType::TransactionalId, true, _) => vec![Write, Describe],
            _ => bail!("--group goes with --consumer, and --transactional-id with --producer"),
        })
    }
}

impl Resources {
    fn patterns(&self) -> Vec<Pattern<'_>> {
        let lists = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
        ];
        let named = (lists.into_iter())
            .flat_map(|(resource_type, names)| names.iter().map(move |it| (resource_type, &**it)));
        let all = named.chain(
            self.cluster
                .then_some((ResourceType::Cluster, CLUSTER_NAME)),
        );
        let patterns = all.map(|(resource_type, name)| {
            let (pattern_type, name) = match name.strip_suffix('*') {
                Some("") | None => (PatternType::Literal, name),
                Some(prefix) => (PatternType::Prefixed, prefix),
            };
            Pattern {
                resource_type,
                pattern_type,
                name,
            }
        });
        patterns.collect()
    }
}

impl Row {
    fn new(
        (resource_type, name, pattern_type): (i8, &str, i8),
        (principal, host, operation, permission): (&str, &str, i8, i8),
    ) -> Self {
        fn word<T: std::fmt::Debug>(code: i8, decode: fn(i8) -> Option<T>) -> String {
            decode(code).map_or(code.to_string(), |it| format!("{it:?}"))
        }
        Self {
            user: bare(principal).into(),
            resource_type: word(resource_type, ResourceType::from_code),
            name: name.into(),
            pattern_type: word(pattern_type, PatternType::from_code),
            operation: word(operation, Operation::from_code),
            permission: word(permission, Permission::from_code),
            host: host.into(),
        }
    }
}

fn print_rows(rows: Vec<Row>) -> Result<()> {
    let headings = [
        "USER",
        "PERMISSION",
        "OPERATION",
        "RESOURCE",
        "NAME",
        "PATTERN",
        "HOST",
    ];
    let rows = rows.into_iter().map(|it| {
        [
            it.user,
            it.permission,
            it.operation,
            it.resource_type,
            it.name,
            it.pattern_type,
            it.host,
        ]
    });
    print_table(headings, rows)
}

/// The items, or one `None` if there are none.
fn or_any<T>(items: Vec<T>) -> Vec<Option<T>> {
    match items.is_empty() {
        true => vec![None],
        false => items.into_iter().map(Some).collect(),
    }
}

/// People who know Kafka's tools write `User:` before a name.
fn bare(user: &str) -> &str {
    user.strip_prefix("User:").unwrap_or(user)
}

fn principal(user: &str) -> StrBytes {
    StrBytes::from_string(format!("User:{}", bare(user)))
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}
