package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/pkg/internal/text"
)

const (
	maxWarnings              = 100
	deprecatedWithoutMessage = "the publisher gives no reason"
)

// draft collects one package from all files.
type draft struct {
	part
	// unread describes the pieces of files that belong to the package and cannot be read.
	unread []string
}

type drafts map[string]*draft

func (d drafts) of(name string) *draft {
	if d[name] == nil {
		d[name] = &draft{}
	}
	return d[name]
}

// assemble joins the files. It takes the parts over, and its result does not depend on which file has which document.
func assemble(parts map[string]*part) *channel.Catalog {
	all, inFile, inFolder := drafts{}, owners{}, owners{}
	for name, file := range parts {
		of := func(packageName string) *draft {
			inFile.add(name, packageName)
			inFolder.add(path.Dir(name), packageName)
			return all.of(packageName)
		}
		for _, d := range file.packages {
			of(d.Package).packages = append(of(d.Package).packages, d)
		}
		for _, d := range file.channels {
			of(d.Package).channels = append(of(d.Package).channels, d)
		}
		for _, d := range file.deprecations {
			of(d.Package).deprecations = append(of(d.Package).deprecations, d)
		}
		for _, r := range file.releases {
			of(r.Package).releases = append(of(r.Package).releases, r)
		}
	}
	c := &channel.Catalog{Packages: make(map[string]*channel.Package, len(all))}
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		for _, f := range parts[name].failures {
			message := text.Line(text.Join(": ", name, f.message), maxMessageLength)
			blamed, warn := f.blame(name, inFile[name], inFolder[path.Dir(name)])
			for _, packageName := range blamed {
				all.of(packageName).unread = append(all.of(packageName).unread, message)
			}
			if warn && len(c.Warnings) < maxWarnings {
				c.Warnings = append(c.Warnings, message)
			}
		}
	}
	for name, d := range all {
		c.Packages[name] = d.build(name)
	}
	return c
}

// owners has the packages that have documents in each file or folder.
type owners map[string]map[string]bool

func (o owners) add(place, packageName string) {
	if o[place] == nil {
		o[place] = map[string]bool{}
	}
	o[place][packageName] = true
}

// blame returns the packages that may lack a document because of a failure, and whether other packages may be missing.
func (f failure) blame(file string, inFile, inFolder map[string]bool) (packages []string, warn bool) {
	isData := slices.Contains([]string{".json", ".yaml", ".yml", ignoreFile}, strings.ToLower(path.Ext(file)))
	switch {
	case len(inFile) == 0 && !isData && (f.packageName == "" || f.extent != catalogDocument):
		return nil, f.extent == restOfFile && path.Ext(file) == "" // a script or a picture is no part of the catalog
	case f.packageName != "":
		return []string{f.packageName}, false
	case len(inFile) == 1 || (len(inFile) > 1 && f.extent == restOfFile):
		return slices.Collect(maps.Keys(inFile)), f.extent == restOfFile
	case len(inFolder) == 1 && f.extent != otherDocument:
		return slices.Collect(maps.Keys(inFolder)), true
	}
	return nil, true
}

// build gives a broken package no channels and no releases, so that nothing can follow a part of its graph.
func (d *draft) build(name string) *channel.Package {
	if len(d.unread) > 0 {
		return &channel.Package{Name: name, Fault: d.unread[0]}
	}
	p := &channel.Package{Name: name, Channels: map[string]*channel.Channel{}, Releases: make(map[string]*channel.Release, len(d.releases))}
	for _, step := range []func(*channel.Package) []string{d.addReleases, d.addChannels, d.addDefaultChannel} {
		if faults := step(p); len(faults) > 0 {
			return &channel.Package{Name: name, Fault: slices.Min(faults)}
		}
	}
	d.deprecate(p)
	return p
}

// addReleases accepts an exact copy of a document, which a link gives. So do the other steps.
func (d *draft) addReleases(p *channel.Package) (faults []string) {
	for _, r := range d.releases {
		if other := p.Releases[r.Name]; other != nil && !reflect.DeepEqual(other, r) {
			faults = append(faults, fmt.Sprintf("it has two different bundles named %.100q", r.Name))
		}
		p.Releases[r.Name] = r
	}
	return faults
}

func (d *draft) addChannels(p *channel.Package) (faults []string) {
	written := map[string]*document{}
	for _, listed := range d.channels {
		if other := written[listed.Name]; other != nil && !reflect.DeepEqual(other.Entries, listed.Entries) {
			faults = append(faults, fmt.Sprintf("it has two different channels named %.100q", listed.Name))
		}
		c := &channel.Channel{Name: listed.Name}
		written[c.Name], p.Channels[c.Name] = listed, c
		for i, e := range listed.Entries {
			switch repeated := i > 0 && listed.Entries[i-1].Name == e.Name; {
			case p.Releases[e.Name] == nil:
				faults = append(faults, fmt.Sprintf("its channel %.100q lists the bundle %.100q, which the catalog lacks", c.Name, e.Name))
			case !repeated:
				c.Entries = append(c.Entries, &channel.Entry{Release: p.Releases[e.Name], Replaces: e.Replaces, Skips: e.Skips, SkipRange: e.SkipRange})
			case !reflect.DeepEqual(listed.Entries[i-1], e):
				faults = append(faults, fmt.Sprintf("its channel %.100q lists the bundle %.100q twice, with different edges", c.Name, e.Name))
			}
		}
	}
	return faults
}

func (d *draft) addDefaultChannel(p *channel.Package) []string {
	if len(d.packages) == 0 {
		return []string{"it has no document with the schema olm.package"}
	}
	p.DefaultChannel = d.packages[0].DefaultChannel
	switch {
	case slices.ContainsFunc(d.packages, func(other *document) bool { return other.DefaultChannel != p.DefaultChannel }):
		return []string{"it has two documents with the schema olm.package, with different default channels"}
	case len(p.Channels) == 0:
		return []string{"it has no channel"}
	case p.DefaultChannel != "" && p.Channels[p.DefaultChannel] == nil:
		return []string{fmt.Sprintf("it lacks its default channel %.100q", p.DefaultChannel)}
	}
	return nil
}

func (d *draft) deprecate(p *channel.Package) {
	for _, listed := range d.deprecations {
		for _, e := range listed.Entries {
			var message *string
			switch name := e.Reference.Name; {
			case e.Reference.Schema == schemaPackage:
				message = &p.Deprecation
			case e.Reference.Schema == schemaChannel && p.Channels[name] != nil:
				message = &p.Channels[name].Deprecation
			case e.Reference.Schema == schemaBundle && p.Releases[name] != nil:
				message = &p.Releases[name].Deprecation
			default:
				continue
			}
			if *message == deprecatedWithoutMessage {
				*message = ""
			}
			*message = cmp.Or(max(*message, e.Message), deprecatedWithoutMessage) // of two messages, always the same one
		}
	}
}
