//! Membership of groups, and asking about them.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, ListGroupsRequest, ListGroupsResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::connection::Connection;
use super::error::Role::GroupCoordinator;
use super::{millis, text};
use crate::model::kafka::Denial;
use crate::model::kafka::group::{Applicant, Caller, Group, Phase};

const GROUP_TYPE: &str = "classic";

pub fn caller<'a>(member: &'a str, instance: &'a Option<StrBytes>, generation: i32) -> Caller<'a> {
    Caller { member, instance: instance.as_deref(), generation }
}

fn state(group: &Group) -> &'static str {
    match group.phase {
        // As Azure is reported to say, even of a group that has offsets.
        _ if group.members.is_empty() => "Dead",
        Phase::Joining { .. } => "PreparingRebalance",
        Phase::Assigning { .. } => "CompletingRebalance",
        Phase::Stable => "Stable",
    }
}

fn describe(group: &Group) -> DescribedGroup {
    let stable = group.phase == Phase::Stable;
    let members = group.members.iter().map(|member| {
        let once_stable = |bytes: Option<&Bytes>| bytes.filter(|_| stable).cloned().unwrap_or_default();
        DescribedGroupMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance.as_ref().map(text))
            .with_client_id(text(&member.applicant.client_id))
            .with_client_host(text(&member.applicant.host))
            .with_member_metadata(once_stable(member.metadata(&group.protocol)))
            .with_member_assignment(once_stable(Some(&member.assignment)))
    });
    DescribedGroup::default()
        .with_group_state(state(group).into())
        .with_protocol_type(text(group.protocol_type()))
        .with_protocol_data(text(if stable { &group.protocol } else { "" }))
        .with_members(members.collect())
}

impl Connection {
    pub(super) async fn join_group(&mut self, request: JoinGroupRequest) -> JoinGroupResponse {
        // Copied, so that a member does not keep the whole input buffer alive.
        let protocols =
            request.protocols.iter().map(|it| (it.name.to_string(), Bytes::copy_from_slice(&it.metadata)));
        let applicant = Applicant {
            client_id: self.broker.client_id.clone(),
            host: format!("/{}", self.arrival.peer.ip().to_canonical()),
            session_timeout: millis(request.session_timeout_ms),
            rebalance_timeout: millis(if self.version == 0 {
                request.session_timeout_ms
            } else {
                request.rebalance_timeout_ms
            }),
            protocol_type: request.protocol_type.to_string(),
            protocols: protocols.collect(),
            learns_id_first: self.version >= 4,
            can_skip_assignment: self.version >= 9,
        };
        let caller = caller(&request.member_id, &request.group_instance_id, -1);
        let joined = self.broker.join_group(&request.group_id, caller, applicant).await;
        let response = JoinGroupResponse::default().with_error_code(GroupCoordinator.code_of(&joined));
        let joined = match joined {
            Ok(joined) => joined,
            Err(Denial::MemberIdRequired(id)) => return response.with_member_id(text(id)),
            Err(_) => return response.with_member_id(request.member_id),
        };
        let members = joined.members.into_iter().map(|(id, instance, metadata)| {
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(instance.map(text))
                .with_metadata(metadata)
        });
        response
            .with_generation_id(joined.generation)
            .with_protocol_type(Some(request.protocol_type))
            .with_protocol_name(Some(text(joined.protocol)))
            .with_leader(text(joined.leader))
            .with_skip_assignment(joined.skip_assignment)
            .with_member_id(text(joined.member))
            .with_members(members.collect())
    }

    pub(super) async fn sync_group(&mut self, request: SyncGroupRequest) -> SyncGroupResponse {
        let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id);
        let assignments =
            request.assignments.iter().map(|it| (it.member_id.as_str(), &it.assignment[..])).collect();
        match self.broker.sync_group(&request.group_id, caller, &assignments).await {
            Ok((assignment, protocol_type, protocol)) => SyncGroupResponse::default()
                .with_assignment(assignment)
                .with_protocol_type(Some(text(protocol_type)))
                .with_protocol_name(Some(text(protocol))),
            Err(denial) => SyncGroupResponse::default().with_error_code(GroupCoordinator.code(&denial)),
        }
    }

    pub(super) fn heartbeat(&mut self, request: HeartbeatRequest) -> HeartbeatResponse {
        let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id);
        HeartbeatResponse::default()
            .with_error_code(GroupCoordinator.code_of(&self.broker.heartbeat(&request.group_id, caller)))
    }

    pub(super) fn leave_group(&mut self, request: LeaveGroupRequest) -> LeaveGroupResponse {
        let mut leave = |member: &str, instance: &Option<StrBytes>| {
            GroupCoordinator
                .code_of(&self.broker.leave_group(&request.group_id, caller(member, instance, -1)))
        };
        if self.version < 3 {
            return LeaveGroupResponse::default().with_error_code(leave(&request.member_id, &None));
        }
        let members = request.members.into_iter().map(|member| {
            MemberResponse::default()
                .with_error_code(leave(&member.member_id, &member.group_instance_id))
                .with_member_id(member.member_id)
                .with_group_instance_id(member.group_instance_id)
        });
        LeaveGroupResponse::default().with_members(members.collect())
    }

    pub(super) fn describe_groups(&mut self, mut request: DescribeGroupsRequest) -> DescribeGroupsResponse {
        let mut seen = BTreeSet::new();
        request.groups.retain(|id| seen.insert(id.clone()));
        let groups = request.groups.into_iter().map(|id| {
            let group = self.broker.describe_group(&id);
            let code = GroupCoordinator.code_of(&group);
            describe(&group.unwrap_or_default()).with_error_code(code).with_group_id(id)
        });
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }

    pub(super) fn list_groups(&mut self, request: ListGroupsRequest) -> ListGroupsResponse {
        let passes = |filter: &[StrBytes], word| {
            filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(word))
        };
        let groups = self.broker.groups();
        let listed = groups.iter().flatten().filter(|(_, group)| {
            passes(&request.states_filter, state(group)) && passes(&request.types_filter, GROUP_TYPE)
        });
        let listed = listed.map(|(id, group)| {
            ListedGroup::default()
                .with_group_id(text(id).into())
                .with_protocol_type(text(group.protocol_type()))
                .with_group_state(state(group).into())
                .with_group_type(GROUP_TYPE.into())
        });
        ListGroupsResponse::default()
            .with_error_code(GroupCoordinator.code_of(&groups))
            .with_groups(listed.collect())
    }

    pub(super) async fn delete_groups(&mut self, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
        let mut results = Vec::new();
        for id in request.groups_names {
            let code = GroupCoordinator.code_of(&self.broker.delete_group(&id).await);
            results.push(DeletableGroupResult::default().with_error_code(code).with_group_id(id));
        }
        DeleteGroupsResponse::default().with_results(results)
    }
}
