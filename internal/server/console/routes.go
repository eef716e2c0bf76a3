package console

// openRoutes are served to those who have not signed in.
func (c *Console) openRoutes() map[string]func(*visit) error {
	return map[string]func(*visit) error{
		"GET sign-in":       c.signInPage,
		"POST sign-in":      c.signIn,
		"POST sign-out":     c.signOut,
		"GET oidc":          c.leaveForProvider,
		"GET oidc/callback": c.backFromProvider,
	}
}

// pages holds what a GET shows. A request with the id of a session or an exec in its path is served by the replica that holds
// that session, so whatever works in a session belongs beneath such a path.
func (c *Console) pages() map[string]func(*visit) error {
	return map[string]func(*visit) error{
		"{$}":                        c.overview,
		"approvals":                  c.approvals,
		"approvals/{id}":             c.approval,
		"alerts":                     c.alerts,
		"audit":                      c.audit,
		"audit/{id}":                 c.record,
		"sessions":                   c.sessions,
		"session/new":                c.newSessionPage,
		"sessions/{id}":              c.session,
		"sessions/{id}/conversation": c.conversation,
		"sessions/{id}/end":          c.confirmEnd,
		"sessions/{id}/changes":      c.diff,
		"sessions/{id}/template":     c.saveTemplatePage,
		"sessions/{id}/links":        c.linksOfSession,
		"execs/{id}":                 c.exec,
		"templates":                  c.templates,
		"template/delete":            c.confirmDeleteTemplate,
		"links":                      c.links,
		"link":                       c.openLink,
		"me":                         c.ownResources,
		"profiles":                   c.profiles,
		"profile":                    c.profile,
		"profile/edit":               c.profileForm,
		"scopes":                     c.scopes,
		"scope":                      c.scope,
		"scope/edit":                 c.scopeForm,
		"connectors":                 c.connectors,
		"connector/edit":             c.connectorForm,
		"devices":                    c.devices,
		"device":                     c.device,
		"device/invite":              c.invitePage,
		"device/invitation":          c.invitation,
		"device/{change}":            c.confirmDeviceChange,
		"members":                    c.members,
		"member/edit":                c.memberForm,
		"orgs":                       c.orgs,
		"org":                        c.org,
		"org/edit":                   c.orgForm,
		"settings/edit":              c.settingsForm,
		"tokens":                     c.tokens,
		"token":                      c.newToken,
		"token/new":                  c.tokenForm,
		"token/revoke":               c.confirmRevokeToken,
		"delete":                     c.confirmDelete,
	}
}

// changes holds what a POST does.
func (c *Console) changes() map[string]change {
	return map[string]change{
		"approvals/{id}":         c.answer,
		"approvals/{id}/revoke":  c.revokeApproval,
		"session/new":            c.openSession,
		"sessions/{id}/run":      c.runCommand,
		"sessions/{id}/pause":    c.pauseSession,
		"sessions/{id}/resume":   c.resumeSession,
		"sessions/{id}/end":      c.endSession,
		"sessions/{id}/changes":  c.undo,
		"sessions/{id}/template": c.saveTemplate,
		"sessions/{id}/links":    c.createLink,
		"links/{id}/revoke":      c.revokeLink,
		"template/delete":        c.deleteTemplate,
		"profile/edit":           c.saveProfile,
		"profile/setup":          c.runSetup,
		"scope/edit":             c.saveScope,
		"connector/edit":         c.saveConnector,
		"device/invite":          c.invite,
		"device/{change}":        c.changeDevice,
		"member/edit":            c.saveMember,
		"org/edit":               c.saveOrg,
		"settings/edit":          c.saveSettings,
		"token/new":              c.createToken,
		"token/revoke":           c.revokeToken,
		"delete":                 c.delete,
	}
}
