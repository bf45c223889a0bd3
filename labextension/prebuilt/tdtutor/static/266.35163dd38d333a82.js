"use strict";(self.rspackChunktdtutor=self.rspackChunktdtutor||[]).push([[266],{22(t,o,r){var e=r(20),a=r.n(e),n=r(21),d=(r.n(n))()(a());d.push([t.id,`button.jp-mod-styled.tdtutor-button {
  flex: none;
  height: auto;
  padding: 0 10px;
  border: var(--jp-border-width) solid var(--jp-border-color1);
  border-radius: var(--jp-border-radius);
  background: var(--jp-layout-color1);
  color: var(--jp-ui-font-color1);
  font: var(--jp-ui-font-size1) / 22px var(--jp-ui-font-family);
  letter-spacing: normal;
  cursor: pointer;
}

button.jp-mod-styled.tdtutor-button:hover {
  background: var(--jp-layout-color2);
}

button.jp-mod-styled.tdtutor-button.jp-mod-accept {
  border-color: transparent;
  background: var(--jp-accept-color-normal, var(--jp-brand-color1));
  color: white;
}

button.jp-mod-styled.tdtutor-button.jp-mod-accept:hover {
  background: var(--jp-accept-color-hover, var(--jp-brand-color0));
}

button.jp-mod-styled.tdtutor-button:disabled {
  opacity: 0.5;
  cursor: default;
}

.tdtutor-link,
.tdtutor-row {
  padding: 0;
  border: 0;
  background: none;
  color: inherit;
  font: inherit;
  text-align: left;
  cursor: pointer;
}

.tdtutor-link:hover {
  text-decoration: underline;
}

button.jp-mod-styled.tdtutor-button:focus-visible,
.tdtutor-link:focus-visible,
.tdtutor-row:focus-visible {
  outline: 2px solid var(--jp-brand-color1);
  outline-offset: 1px;
}

.tdtutor-note {
  margin: 0;
  color: var(--jp-ui-font-color2);
  overflow-wrap: anywhere;
}
`,""]),r.d(o,{},{A:d})},25(t,o,r){var e=r(20),a=r.n(e),n=r(21),d=(r.n(n))()(a());d.push([t.id,`#tdtutor-guide {
  padding: 16px 24px;
  overflow-y: auto;
  background: var(--jp-layout-color0);
  color: var(--jp-content-font-color1);
  font: var(--jp-content-font-size1) / 1.5 var(--jp-content-font-family);
}

#tdtutor-guide h2 {
  margin: 0 0 8px;
  font-size: var(--jp-content-font-size3);
  font-weight: var(--jp-content-heading-font-weight);
}

#tdtutor-guide h3 {
  margin: 20px 0 6px;
  font-size: var(--jp-content-font-size2);
  font-weight: var(--jp-content-heading-font-weight);
}

#tdtutor-guide textarea {
  box-sizing: border-box;
  width: 100%;
  padding: 8px;
  border: var(--jp-border-width) solid var(--jp-cell-editor-border-color);
  background: var(--jp-cell-editor-background);
  color: inherit;
  font: var(--jp-code-font-size) var(--jp-code-font-family);
  resize: vertical;
}

#tdtutor-guide textarea:focus {
  outline: 1px solid var(--jp-brand-color1);
}

#tdtutor-guide .tdtutor-note {
  margin: 12px 0;
}

#tdtutor-guide .tdtutor-link {
  color: var(--jp-content-link-color);
}

.tdtutor-results {
  overflow-wrap: anywhere;
}

.tdtutor-results table {
  width: 100%;
  border-collapse: collapse;
  overflow-wrap: break-word;
  font-size: var(--jp-ui-font-size1);
}

.tdtutor-results :is(th, td) {
  padding: 6px 12px 6px 0;
  border-bottom: var(--jp-border-width) solid var(--jp-border-color2);
  text-align: left;
  vertical-align: top;
}

.tdtutor-results article {
  margin-top: 16px;
  padding: 8px 14px;
  border: var(--jp-border-width) solid var(--jp-border-color2);
  border-left: 4px solid var(--jp-brand-color1);
}

.tdtutor-results article > small {
  color: var(--jp-content-font-color2);
}

.tdtutor-results article > pre {
  margin: 0;
  font: 600 var(--jp-code-font-size) / 1.4 var(--jp-code-font-family);
  white-space: pre-wrap;
}

.tdtutor-results :is(dl, dd, ul) {
  margin: 0;
}

.tdtutor-results dt {
  margin-top: 10px;
  font-weight: 600;
}

.tdtutor-results ul {
  padding-left: 20px;
}
`,""]),r.d(o,{},{A:d})},19(t,o,r){var e=r(20),a=r.n(e),n=r(21),d=r.n(n),i=r(22),p=r(23),l=r(24),u=r(25),c=r(26),s=d()(a());s.i(i.A),s.i(p.A),s.i(l.A),s.i(u.A),s.i(c.A),s.push([t.id,`
`,""]),r.d(o,{},{A:s})},24(t,o,r){var e=r(20),a=r.n(e),n=r(21),d=(r.n(n))()(a());d.push([t.id,`.tdtutor-bar:not(.lm-mod-hidden) {
  display: flex;
  align-items: center;
  gap: 10px;
  min-height: 36px;
  padding: 0 10px;
  border-bottom: var(--jp-border-width) solid var(--jp-border-color2);
  background: var(--jp-layout-color1);
  color: var(--jp-ui-font-color1);
  font-size: var(--jp-ui-font-size1);
}

.tdtutor-bar.tdtutor-has-notice:not(.lm-mod-hidden) {
  background: color-mix(in srgb, var(--jp-brand-color1) 12%, var(--jp-layout-color1));
}

.tdtutor-message {
  flex: 1;
  max-height: 32px;
  overflow: hidden;
  line-height: 16px;
}

.tdtutor-bar label:not([hidden]) {
  display: flex;
  align-items: center;
  gap: 2px;
  white-space: nowrap;
}

.jp-Notebook .jp-Cell.tdtutor-ahead,
.jp-Notebook.tdtutor-waiting .jp-Notebook-footer,
.jp-Notebook .tdtutor-covered > .jp-Cell-inputWrapper,
.tdtutor-covered:has(.tdtutor-panel:not(.jupyter-widgets-disconnected)) > .tdtutor-cover {
  display: none;
}

.tdtutor-gate,
.tdtutor-cover {
  display: flex;
  align-items: center;
  justify-content: space-between;
  gap: 12px;
  margin-left: calc(var(--jp-cell-prompt-width) + var(--jp-cell-collapser-width));
  color: var(--jp-ui-font-color2);
  font: var(--jp-ui-font-size1) var(--jp-ui-font-family);
}

.tdtutor-gate {
  margin-top: 12px;
  padding: 10px 0;
  border-top: 1px dashed var(--jp-border-color1);
  scroll-margin-bottom: 24px;
}

.tdtutor-cover {
  padding: 6px 8px;
  border: var(--jp-border-width) solid var(--jp-cell-editor-border-color);
  background: var(--jp-cell-editor-background);
}

.jp-mod-active > .tdtutor-cover {
  border-color: var(--jp-brand-color1);
}

/* A traceback from a covered cell would quote its code. */
.jp-Notebook .tdtutor-covered [data-mime-type="application/vnd.jupyter.stderr"] > pre {
  display: none;
}

.tdtutor-covered [data-mime-type="application/vnd.jupyter.stderr"]::before {
  content: "This cell needs the cells above it. Run them first, or press Resume.";
  padding: 6px;
  color: var(--jp-ui-font-color1);
  font: var(--jp-ui-font-size1) var(--jp-ui-font-family);
}

/* A long traceback scrolls, and opens on its last line. */
.tdtutor-notebook .jp-OutputArea-output[data-mime-type="application/vnd.jupyter.stderr"] {
  display: flex;
  flex-direction: column-reverse;
  max-height: 22em;
  overflow-y: auto;
}

.tdtutor-notebook [data-mime-type="application/vnd.jupyter.stderr"] > pre {
  flex: none;
}

.tdtutor-toggle {
  scroll-margin-top: 8px;
}
`,""]),r.d(o,{},{A:d})},23(t,o,r){var e=r(20),a=r.n(e),n=r(21),d=(r.n(n))()(a());d.push([t.id,`#tdtutor-course:not(.lm-mod-hidden) {
  display: flex;
  flex-direction: column;
  min-width: var(--jp-sidebar-min-width);
  background: var(--jp-layout-color1);
  color: var(--jp-ui-font-color1);
  font-size: var(--jp-ui-font-size1);
}

#tdtutor-course h2 {
  margin: 0;
  padding: 10px 12px 0;
  font-size: var(--jp-ui-font-size2);
  font-weight: 600;
}

#tdtutor-course > section {
  display: grid;
  grid-template-columns: minmax(0, 1fr);
  gap: 8px;
  padding: 8px 12px 12px;
  border-bottom: var(--jp-border-width) solid var(--jp-border-color2);
}

#tdtutor-course h3 {
  margin: 0;
  padding: 12px 12px 4px;
  color: var(--jp-ui-font-color2);
  font-size: var(--jp-ui-font-size0);
  font-weight: 600;
  letter-spacing: 0.3px;
  text-transform: uppercase;
}

#tdtutor-course ul {
  margin: 0;
  padding: 0;
  list-style: none;
}

#tdtutor-course select {
  height: 24px;
  border: var(--jp-border-width) solid var(--jp-border-color1);
  border-radius: var(--jp-border-radius);
  background: var(--jp-layout-color1);
  color: inherit;
  font: inherit;
}

#tdtutor-course progress {
  flex: none;
  width: 100%;
  height: 4px;
  border: 0;
  background: var(--jp-layout-color2);
  appearance: none;
}

#tdtutor-course progress::-webkit-progress-bar {
  background: none;
}

#tdtutor-course progress::-webkit-progress-value {
  background: var(--jp-success-color1);
}

#tdtutor-course progress::-moz-progress-bar {
  background: var(--jp-success-color1);
}

.tdtutor-tally,
.tdtutor-buttons {
  display: flex;
  justify-content: space-between;
  gap: 8px;
}

.tdtutor-tally {
  margin-bottom: -4px;
  color: var(--jp-ui-font-color2);
}

#tdtutor-course .tdtutor-buttons button {
  flex: 1;
}

#tdtutor-course .tdtutor-onward {
  display: grid;
  padding: 6px 10px;
  line-height: 1.35;
  text-align: left;
}

.tdtutor-scroller {
  padding-bottom: 12px;
  overflow-y: auto;
}

.tdtutor-row {
  display: flex;
  align-items: center;
  gap: 10px;
  box-sizing: border-box;
  width: 100%;
  padding: 4px 12px;
  overflow-wrap: anywhere;
}

#tdtutor-course .tdtutor-row:focus-visible {
  outline-offset: -2px;
}

.tdtutor-row:hover,
.tdtutor-row[aria-current] {
  background: var(--jp-layout-color2);
}

.tdtutor-row[aria-current] {
  box-shadow: inset 3px 0 var(--jp-brand-color1);
}

#tdtutor-course .tdtutor-row progress {
  width: 40px;
  background: var(--jp-layout-color3);
}

.tdtutor-row small {
  display: block;
  color: var(--jp-ui-font-color2);
}

.tdtutor-mark {
  flex: none;
  width: 20px;
  border: 1px solid var(--jp-border-color1);
  border-radius: 50%;
  font-size: 11px;
  line-height: 20px;
  text-align: center;
}

.tdtutor-mark[data-status="started"] {
  border-color: var(--jp-brand-color1);
  box-shadow: inset 0 0 0 1px var(--jp-brand-color1);
}

.tdtutor-mark[data-status="solved"] {
  border-color: var(--jp-success-color1);
  background: var(--jp-success-color1);
  color: var(--jp-ui-inverse-font-color0);
}

.tdtutor-newer {
  color: var(--jp-content-link-color);
  font-style: normal;
  font-weight: 600;
}

#tdtutor-course .tdtutor-update {
  display: grid;
  gap: 6px;
  padding: 8px;
  background: color-mix(in srgb, var(--jp-brand-color1) 12%, var(--jp-layout-color1));
}
`,""]),r.d(o,{},{A:d})},26(t,o,r){var e=r(20),a=r.n(e),n=r(21),d=(r.n(n))()(a());d.push([t.id,`.tdtutor-room {
  display: grid;
  grid-template-columns: minmax(0, 1fr);
  gap: 8px;
  margin-top: auto;
  padding: 8px 12px;
  border-top: var(--jp-border-width) solid var(--jp-border-color2);
  overflow-wrap: anywhere;
}

.tdtutor-room .tdtutor-link {
  color: var(--jp-content-link-color);
}

#tdtutor-course .tdtutor-room .tdtutor-buttons button {
  flex: auto;
}

.tdtutor-joined {
  border-top: 2px solid var(--jp-brand-color1);
}

#tdtutor-course .tdtutor-offer {
  display: grid;
  padding: 6px 10px;
  line-height: 1.35;
  text-align: left;
}

.jp-Dialog-body.tdtutor-room-form {
  gap: 12px;
  width: 420px;
  max-width: 80vw;
}

.tdtutor-room-form label {
  display: grid;
  gap: 4px;
}

.tdtutor-room-form p {
  margin: 0;
  line-height: 1.45;
}

.tdtutor-room-form [role="alert"] {
  color: var(--jp-error-color1);
}
`,""]),r.d(o,{},{A:d})},21(t){t.exports=function(t){var o=[];return o.toString=function(){return this.map(function(o){var r="",e=void 0!==o[5];return o[4]&&(r+="@supports (".concat(o[4],") {")),o[2]&&(r+="@media ".concat(o[2]," {")),e&&(r+="@layer".concat(o[5].length>0?" ".concat(o[5]):""," {")),r+=t(o),e&&(r+="}"),o[2]&&(r+="}"),o[4]&&(r+="}"),r}).join("")},o.i=function(t,r,e,a,n){"string"==typeof t&&(t=[[null,t,void 0]]);var d={};if(e)for(var i=0;i<this.length;i++){var p=this[i][0];null!=p&&(d[p]=!0)}for(var l=0;l<t.length;l++){var u=[].concat(t[l]);e&&d[u[0]]||(void 0!==n&&(void 0===u[5]||(u[1]="@layer".concat(u[5].length>0?" ".concat(u[5]):""," {").concat(u[1],"}")),u[5]=n),r&&(u[2]&&(u[1]="@media ".concat(u[2]," {").concat(u[1],"}")),u[2]=r),a&&(u[4]?(u[1]="@supports (".concat(u[4],") {").concat(u[1],"}"),u[4]=a):u[4]="".concat(a)),o.push(u))}},o}},20(t){t.exports=function(t){return t[1]}},12(t,o,r){r.r(o);var e=r(13),a=r.n(e),n=r(14),d=r.n(n),i=r(15),p=r.n(i),l=r(16),u=r.n(l),c=r(17),s=r.n(c),v=r(18),f=r.n(v),b=r(19),g={};g.styleTagTransform=f(),g.setAttributes=u(),g.insert=p().bind(null,"head"),g.domAPI=d(),g.insertStyleElement=s(),a()(b.A,g);let m=b.A&&b.A.locals?b.A.locals:void 0;r.d(o,{},{default:m})},13(t){var o=[];function r(t){for(var r=-1,e=0;e<o.length;e++)if(o[e].identifier===t){r=e;break}return r}function e(t,e){for(var a={},n=[],d=0;d<t.length;d++){var i=t[d],p=e.base?i[0]+e.base:i[0],l=a[p]||0,u="".concat(p," ").concat(l);a[p]=l+1;var c=r(u),s={css:i[1],media:i[2],sourceMap:i[3],supports:i[4],layer:i[5]};if(-1!==c)o[c].references++,o[c].updater(s);else{var v=function(t,o){var r=o.domAPI(o);return r.update(t),function(o){o?(o.css!==t.css||o.media!==t.media||o.sourceMap!==t.sourceMap||o.supports!==t.supports||o.layer!==t.layer)&&r.update(t=o):r.remove()}}(s,e);e.byIndex=d,o.splice(d,0,{identifier:u,updater:v,references:1})}n.push(u)}return n}t.exports=function(t,a){var n=e(t=t||[],a=a||{});return function(t){t=t||[];for(var d=0;d<n.length;d++){var i=r(n[d]);o[i].references--}for(var p=e(t,a),l=0;l<n.length;l++){var u=r(n[l]);0===o[u].references&&(o[u].updater(),o.splice(u,1))}n=p}}},15(t){var o={};t.exports=function(t,r){var e=function(t){if(void 0===o[t]){var r=document.querySelector(t);if(window.HTMLIFrameElement&&r instanceof window.HTMLIFrameElement)try{r=r.contentDocument.head}catch(t){r=null}o[t]=r}return o[t]}(t);if(!e)throw Error("Couldn't find a style target. This probably means that the value for the 'insert' parameter is invalid.");e.appendChild(r)}},17(t){t.exports=function(t){var o=document.createElement("style");return t.setAttributes(o,t.attributes),t.insert(o,t.options),o}},16(t,o,r){t.exports=function(t){var o=r.nc;o&&t.setAttribute("nonce",o)}},14(t){t.exports=function(t){if("u"<typeof document)return{update:function(){},remove:function(){}};var o=t.insertStyleElement(t);return{update:function(r){var e,a,n;e="",r.supports&&(e+="@supports (".concat(r.supports,") {")),r.media&&(e+="@media ".concat(r.media," {")),(a=void 0!==r.layer)&&(e+="@layer".concat(r.layer.length>0?" ".concat(r.layer):""," {")),e+=r.css,a&&(e+="}"),r.media&&(e+="}"),r.supports&&(e+="}"),(n=r.sourceMap)&&"u">typeof btoa&&(e+="\n/*# sourceMappingURL=data:application/json;base64,".concat(btoa(unescape(encodeURIComponent(JSON.stringify(n))))," */")),t.styleTagTransform(e,o,t.options)},remove:function(){var t;null===(t=o).parentNode||t.parentNode.removeChild(t)}}}},18(t){t.exports=function(t,o){if(o.styleSheet)o.styleSheet.cssText=t;else{for(;o.firstChild;)o.removeChild(o.firstChild);o.appendChild(document.createTextNode(t))}}}}]);