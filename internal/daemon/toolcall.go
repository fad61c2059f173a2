package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"clawbridge/internal/fault"
	"clawbridge/policy"
	"clawbridge/runner/tools"
	"clawbridge/runner/tools/jsonapi"
)

// CallTool makes one call of a tool in [jsonapi.Catalog] for spec's session: policy first, then the
// arguments, and only then the daemon and the sandbox. Every failure is in the reply. Ending ctx
// kills a command that has not gone to the background.
func (l *Line) CallTool(ctx context.Context, spec *policy.Spec, name string, arguments []byte) jsonapi.Reply {
	if err := spec.Allow(name); err != nil {
		return jsonapi.Fail(err)
	}
	request, err := jsonapi.Parse(name, arguments)
	if err != nil {
		return jsonapi.Fail(err)
	}
	if request.Browser != nil {
		return l.callBrowser(ctx, spec, request)
	}
	targets, err := targetsOf(spec, request)
	if err != nil {
		return jsonapi.Fail(err)
	}
	client, err := l.Client(ctx, spec)
	if err != nil {
		return jsonapi.Fail(err)
	}
	call := func(target *policy.Spec) (tools.Result, error) {
		return useTool.Call(ctx, client, target, toolArgs{request.Call, jobSuffix(spec, target)})
	}
	result, err := call(targets[0])
	if err != nil {
		return jsonapi.Fail(err)
	}
	for _, target := range targets[1:] {
		if more, err := call(target); err != nil {
			result.Note = fmt.Sprintf("[Jobs outside the sandbox could not be listed: %v]", err)
		} else {
			result = slices.Concat(result.Jobs(), more.Jobs()).Result()
		}
	}
	return request.Reply(result)
}

// targetsOf says where a request goes. Only a list of jobs has several targets, since exec may have
// started them outside the sandbox too.
func targetsOf(spec *policy.Spec, request jsonapi.Request) ([]*policy.Spec, error) {
	switch call := request.Call; {
	case call.Exec != nil:
		target, err := spec.ForExec(request.Route)
		if err != nil {
			return nil, err
		}
		return []*policy.Spec{target}, checkEnv(target, call.Exec.Env)
	case call.Process == nil:
	case call.Process.Action == "list":
		targets := []*policy.Spec{spec}
		for _, route := range []policy.Route{{}, {Elevated: true}} {
			target, err := spec.ForExec(route)
			if err == nil && !slices.ContainsFunc(targets, func(known *policy.Spec) bool { return jobSuffix(known, target) == "" }) {
				targets = append(targets, target)
			}
		}
		return targets, nil
	case strings.Contains(call.Process.SessionID, "@"):
		target, err := machineOf(spec, call.Process.SessionID)
		return []*policy.Spec{target}, err
	}
	return []*policy.Spec{spec}, nil
}

// jobSuffix marks the ids of jobs that run on target, if that is not where home's tools run.
func jobSuffix(home, target *policy.Spec) string {
	switch {
	case target.Node != home.Node:
		return "@" + string(policy.HostNode) + ":" + target.Node
	case target.Sandboxed != home.Sandboxed:
		return "@" + string(policy.HostGateway)
	}
	return ""
}

// machineOf undoes jobSuffix. To reach a job takes the same permission as to start it.
func machineOf(spec *policy.Spec, id string) (*policy.Spec, error) {
	_, suffix, _ := strings.Cut(id, "@")
	host, node, _ := strings.Cut(suffix, ":")
	route := policy.Route{Host: policy.ExecHost(host), Node: node}
	if target, err := spec.ForExec(route); err == nil {
		return target, nil
	}
	route.Elevated = true
	return spec.ForExec(route)
}

// checkEnv keeps a call outside the sandbox from choosing which programs and libraries are run.
func checkEnv(target *policy.Spec, env map[string]string) error {
	if target.Sandboxed && target.Node == "" {
		return nil
	}
	for name := range env {
		if upper := strings.ToUpper(name); upper == "PATH" || strings.HasPrefix(upper, "LD_") || strings.HasPrefix(upper, "DYLD_") {
			return fault.WithFix(fault.Denied.Errorf("env cannot set %s outside a sandbox", name), "tools.exec.pathPrepend adds to PATH")
		}
	}
	return nil
}
