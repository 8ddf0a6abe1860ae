package image

import (
	"archive/tar"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// node is a folder, a symbolic link or a file.
type node struct {
	// layer is the last layer that has written the node, or something below it.
	layer    int
	children map[string]*node
	link     string
	content  position
}

// layeredTree has an image's names as the layers leave them, without any content. mutate.Extract does not serve here:
// it drops the target of a hard link once a later layer hides that name, and reports no progress.
type layeredTree struct {
	root *node
	// size counts the entries and the folders that they imply.
	size int
}

func newLayeredTree() *layeredTree { return &layeredTree{root: &node{children: map[string]*node{}}} }

// add applies a layer's entry, and reports whether the entry is a file with content.
func (t *layeredTree) add(at position, name string, header *tar.Header) bool {
	if name == "" || t.size > maxCatalogEntries {
		return false
	}
	t.size++
	above, base := path.Split(name)
	parent := t.makeFolder(above, at.layer)
	hidden, isWhiteout := strings.CutPrefix(base, ".wh.")
	added := &node{layer: at.layer, content: nowhere}
	switch {
	case hidden == ".wh..opq":
		for child := range parent.children {
			parent.hide(child, at.layer)
		}
		return false
	case isWhiteout:
		parent.hide(hidden, at.layer)
		return false
	case header.Typeflag == tar.TypeDir:
		added.children = map[string]*node{}
		if old := parent.children[base]; old != nil && old.children != nil {
			added.children = old.children
		}
	case header.Typeflag == tar.TypeSymlink:
		added.link = header.Linkname
	case header.Typeflag == tar.TypeLink:
		if target, _ := t.find(inRoot(header.Linkname)); target != nil && target.children == nil {
			added.content = target.content
		}
	case header.Typeflag == tar.TypeReg:
		added.content = at
	default: // a device or a pipe
		delete(parent.children, base)
		return false
	}
	parent.children[strings.Clone(base)] = added
	return added.content == at
}

// hide removes what the layers below have put at a name. A whiteout never hides the files of its own layer.
func (n *node) hide(name string, layer int) {
	switch child := n.children[name]; {
	case child == nil:
	case child.layer < layer:
		delete(n.children, name)
	default:
		for below := range child.children {
			child.hide(below, layer)
		}
	}
}

func (t *layeredTree) makeFolder(name string, layer int) *node {
	if found, resolved := t.find(name); found != nil {
		name = resolved
	}
	at := t.root
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		if child := at.children[part]; child == nil || child.children == nil {
			at.children[strings.Clone(part)] = &node{children: map[string]*node{}}
			t.size++
		}
		at = at.children[part]
		at.layer = layer
	}
	return at
}

// find follows symbolic links. It returns nil for a name that leads nowhere, and otherwise also the path without links.
func (t *layeredTree) find(name string) (*node, string) {
	const mostHops = 16
	nodes, names, hops := []*node{t.root}, []string{}, 0
	for rest := name; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		switch child := nodes[len(nodes)-1].children[part]; {
		case part == "" || part == ".":
		case part == "..":
			nodes, names = nodes[:max(len(nodes)-1, 1)], names[:max(len(names)-1, 0)]
		case child == nil || hops > mostHops:
			return nil, ""
		case child.link != "":
			if hops, rest = hops+1, child.link+"/"+rest; path.IsAbs(child.link) {
				nodes, names = nodes[:1], nil
			}
		default:
			nodes, names = append(nodes, child), append(names, part)
		}
	}
	return nodes[len(nodes)-1], strings.Join(names, "/")
}

// filesIn lists the files below a folder. It enters each folder once, so that a cycle of links ends.
func (t *layeredTree) filesIn(folder string) (map[string]position, error) {
	if t.size > maxCatalogEntries {
		return nil, errCatalogTooLarge
	}
	top, topPath := t.find(folder)
	if top == nil || top.children == nil {
		return nil, fmt.Errorf("%w: it lacks the folder %.200q, which its label %s names; build the catalog again", ErrContent, "/"+folder, CatalogLabel)
	}
	files, entered := map[string]position{}, map[*node]bool{t.root: true, top: true}
	var list func(in *node, name, resolved string)
	list = func(in *node, name, resolved string) {
		for _, base := range slices.Sorted(maps.Keys(in.children)) {
			switch child, at := t.find(path.Join(resolved, base)); {
			case child == nil:
				files[path.Join(name, base)] = nowhere
			case child.children == nil:
				files[path.Join(name, base)] = child.content
			case !entered[child] && (in.children[base].link == "" || !isBelow(at, topPath)):
				entered[child] = true
				list(child, path.Join(name, base), at)
			}
		}
	}
	list(top, "", topPath)
	return files, nil
}
